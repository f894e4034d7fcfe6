//! A value as plain text.

use std::borrow::Cow;

use tidewire_sdk::{Fault, Type, Value, json};

/// As SQL prints it, but with bytes in base64, and a TIMESTAMP in UTC with a `Z`.
pub fn text_of<'a>(value: Value<'a>, ty: &Type) -> Result<Cow<'a, str>, Fault> {
    match value {
        Value::Text(text) | Value::Json(text) | Value::Enum(_, text) | Value::Decimal(text) | Value::Number(text) => {
            Ok(text.into())
        }
        _ => {
            let mut spelled = Vec::new();
            json::write(value, ty, b' ', &mut spelled)?;
            Ok(String::from_utf8_lossy(&spelled).trim_matches('"').to_owned().into())
        }
    }
}
