//! The OpenAPI document.

use axum::http::StatusCode;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::VERSION;
use crate::routes::{self, Shape};
use crate::shapes::Failure;

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    let mut content = |shape: Shape| json!({"application/json": {"schema": shape(&mut generator)}});
    for route in routes::all() {
        let failure = content(|generator| generator.subschema_for::<Failure>());
        let mut responses = json!({"default": {"description": "A failure", "content": failure}});
        for (code, shape) in route.answers {
            let reason = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
            let response = &mut responses[code.to_string()];
            response["description"] = json!(reason);
            shape.into_iter().for_each(|shape| response["content"] = content(shape));
        }
        let in_path = route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let text = json!({"type": "string"});
        let in_path = in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": text}));
        let in_query = route
            .parameters
            .iter()
            .map(|(name, meaning)| json!({"name": name, "in": "query", "description": meaning, "schema": text}));
        let parameters = Value::from_iter(in_path.chain(in_query));
        let mut operation = json!({"summary": route.summary, "parameters": parameters, "responses": responses});
        if let Some(shape) = route.body {
            operation["requestBody"] = json!({"required": true, "content": content(shape)});
        }
        paths[route.path][route.method.as_str().to_lowercase()] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Tidewire", "version": VERSION},
        "paths": paths,
        "security": [{}, {"basic": []}, {"bearer": []}],
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}, "bearer": {"type": "http", "scheme": "bearer"}},
        },
    })
}
