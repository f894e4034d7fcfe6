//! The "Default" serialisation of OceanBase Migration Service.

mod decode;
mod encode;

use tidewire_sdk::{Config, Decoder, Encoder, Format, Result, Spec, TaskInfo};

pub struct OmsJson;

impl Format for OmsJson {
    fn spec(&self) -> Spec {
        Spec::new("oms-json", "The Default format of OceanBase Migration Service.").alias("default")
    }

    fn encoder(&self, _: &Config, _: &TaskInfo) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(encode::Writer::default()))
    }

    fn decoder(&self, _: &Config, _: &TaskInfo) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(decode::Reader::new()))
    }
}
