//! An agent's settings for a sign-in, under the keys that a definition has for them.

use serde_json::Value;

use crate::agent::Agent;
use crate::agent::references::{self, Position};
use crate::edit::Map;
use crate::model::{scalar_text, template};

/// The definition's key for one of an agent's, in whichever letter case.
fn key_in_definition(key: &str) -> Option<&'static str> {
    Some(match template::words(key).join("_").as_str() {
        "scope" | "scopes" => "scopes",
        "callback_port" | "redirect_uri" => "redirect_uri",
        "client_id" => "client_id",
        "client_secret" => "client_secret",
        _ => return None,
    })
}

pub fn translate_oauth(settings: &Map, agent: Option<&Agent>) -> Map {
    let mut oauth = Map::new();
    if settings.get("enabled") == Some(&false.into()) {
        return oauth;
    }
    for (key, value) in settings {
        let Some(ours) = key_in_definition(key) else {
            continue;
        };
        let translated: Value = match (value, scalar_text(value)) {
            (Value::Array(scopes), _) if !scopes.is_empty() => {
                scopes.iter().filter_map(scalar_text).collect()
            }
            (_, Some(port)) if ours == "redirect_uri" && port.parse::<u16>().is_ok() => {
                format!("http://localhost:{port}/callback").into()
            }
            (_, Some(text)) if !text.is_empty() => {
                references::read(agent, &text, Position::Value).into()
            }
            _ => continue,
        };
        oauth.insert(ours.into(), translated);
    }
    oauth
}

/// The dotted paths of the OAuth settings among `keys` that a definition has no place for.
pub fn untranslated_oauth(keys: &Map) -> Vec<String> {
    let Some(key) = super::oauth_key(keys) else {
        return Vec::new();
    };
    let settings = keys[key].as_object().into_iter().flat_map(Map::keys);
    settings
        .filter(|setting| *setting != "enabled" && key_in_definition(setting).is_none())
        .map(|setting| format!("{key}.{setting}"))
        .collect()
}
