//! The language model: one request, with bounded retries and errors that hold no key.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use genai::adapter::AdapterKind;
use genai::chat::{ChatMessage, ChatRequest, ChatResponse};
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, ModelIden, ServiceTarget, webc};
use serde_json::Value;

use crate::context::Context;
use crate::error::advise;
use crate::gateway::first_sentence;
use crate::model::credentials::Mask;
use crate::model::template;
use crate::net;
use crate::source::subagent::AgentFile;

const OPENAI: &str = "https://api.openai.com/v1";
const MAX_RETRIES: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(300);
/// Light MCP Agents' files name Groq and no model.
const GROQ_MODEL: &str = "openai/gpt-oss-20b";

pub struct Model {
    client: Client,
    target: ServiceTarget,
    provider: String,
    key: String,
}

fn fill(text: &str, context: &Context) -> Result<String> {
    if let Some((name, _)) =
        template::references(text).find(|(name, default)| context.var(name).or(*default).is_none())
    {
        return Err(advise(
            format!("the sub-agent needs `{name}`, which is not set"),
            "Export it, or store it with `mcpsmgr secret set`",
        ));
    }
    let value = |name: &str, default: Option<&str>, _: &[template::Piece]| {
        Some(vec![template::Piece::Text(
            context.var(name).or(default)?.to_owned(),
        )])
    };
    Ok(template::plain(&template::replace(text, value)))
}

impl Model {
    pub fn new(file: &AgentFile, context: &Context) -> Result<Self> {
        let provider = file.llm_provider.to_lowercase();
        let (kind, address) = match provider.as_str() {
            "groq" => (AdapterKind::Groq, "https://api.groq.com/openai/v1"),
            // Compatible servers have the older API, on which OpenAI's own current models refuse tools.
            "openai"
                if file
                    .llm_base_url
                    .as_deref()
                    .is_some_and(|url| !url.starts_with(OPENAI)) =>
            {
                (AdapterKind::OpenAI, OPENAI)
            }
            "openai" | "openai-responses" => (AdapterKind::OpenAIResp, OPENAI),
            "anthropic" => (AdapterKind::Anthropic, "https://api.anthropic.com/v1"),
            "ollama" => (AdapterKind::Ollama, "http://localhost:11434"),
            _ => bail!(
                "`llm_provider` must be groq, openai, openai-responses, anthropic or ollama; for a compatible server use openai with `llm_base_url`"
            ),
        };
        let name = file
            .llm_model
            .as_deref()
            .or((provider == "groq").then_some(GROQ_MODEL))
            .context("`llm_model` is missing")?;
        let address = fill(file.llm_base_url.as_deref().unwrap_or(address), context)?
            .trim_end_matches('/')
            .to_owned()
            + "/";
        url::Url::parse(&address).context("`llm_base_url` is not a URL")?;
        let key = fill(&file.key(), context)?;
        let client = Client::builder()
            .with_reqwest(net::client_for(&[&address]).timeout(TIMEOUT).build()?)
            .build()?;
        let target = ServiceTarget {
            endpoint: Endpoint::from_owned(address),
            auth: AuthData::from_single(&key),
            model: ModelIden::new(kind, fill(name, context)?),
        };
        Ok(Self {
            client,
            target,
            provider,
            key,
        })
    }

    /// If the model refuses a request that has images, it is asked again with a note in their place.
    pub async fn chat(&self, request: &mut ChatRequest) -> Result<ChatResponse> {
        let mut retries = 0;
        loop {
            let error = match self
                .client
                .exec_chat(self.target.clone(), request.clone(), None)
                .await
            {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let (is_passing, reason) = judge(&error);
            if !is_passing && is_about_the_request(&error) && drop_images(request) {
                continue;
            }
            let asked = error
                .headers()
                .and_then(|headers| headers.get("retry-after")?.to_str().ok()?.parse().ok());
            let pause = asked
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
                .unwrap_or(Duration::from_millis(500 << retries));
            if !is_passing || retries == MAX_RETRIES || pause > MAX_PAUSE {
                let masked = Mask::new([&self.key]).text(&reason);
                return Err(anyhow!(
                    "the model at {} failed: {}",
                    self.provider,
                    first_sentence(&masked.replace(". ", "; "), 400)
                ));
            }
            retries += 1;
            tokio::time::sleep(pause).await;
        }
    }
}

fn is_about_the_request(error: &genai::Error) -> bool {
    matches!(
        error,
        genai::Error::WebModelCall { webc_error: webc::Error::ResponseFailedStatus { status, .. }, .. }
            if [400, 413, 415, 422].contains(&status.as_u16())
    )
}

/// Returns whether there were any.
fn drop_images(request: &mut ChatRequest) -> bool {
    let mut had_images = false;
    for message in &mut request.messages {
        if !message.content.binaries().is_empty() {
            *message = ChatMessage::user("The tools returned images, which you cannot be shown.");
            had_images = true;
        }
    }
    had_images
}

/// Whether trying again may help, and what happened. Some of genai's own messages quote the whole request.
fn judge(error: &genai::Error) -> (bool, String) {
    match error {
        genai::Error::WebModelCall {
            webc_error: webc::Error::ResponseFailedStatus { status, body, .. },
            ..
        } => {
            let data: Value = serde_json::from_str(body).unwrap_or_default();
            let said = data["error"]["message"]
                .as_str()
                .or(data["error"].as_str())
                .unwrap_or(body);
            // Groq answers 400 when its model has written one call badly.
            let is_bad_generation = data["error"]["code"] == "tool_use_failed";
            (
                status.is_server_error()
                    || [408, 429].contains(&status.as_u16())
                    || is_bad_generation,
                format!("{status}: {said}"),
            )
        }
        genai::Error::WebModelCall {
            webc_error: webc::Error::Reqwest(error),
            ..
        } => (!error.is_timeout(), net::root_cause(error)),
        _ => (false, "its answer could not be read".into()),
    }
}
