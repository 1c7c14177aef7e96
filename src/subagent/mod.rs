//! Sub-agents: a model that works with a gateway's tools, and whose capabilities are tools in turn.

mod capability;
mod model;
mod progress;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use futures_util::future::join_all;
use genai::chat::{ChatMessage, ChatRequest, ContentPart, Tool, ToolCall, ToolResponse};
use serde_json::{Value, json};

use crate::context::Context;
use crate::gateway::tools::{Image, arguments, images_of, reply, text_of};
use crate::gateway::{Caller, Gateway, Toolset};
use crate::mcp::message::{Fields, Outcome, RpcError};
use crate::mcp::peer::Kind;
use crate::source::subagent::{AgentFile, MAX_DEPTH};
use capability::Capability;
use progress::Progress;

const DEFAULT_MAX_STEPS: usize = 25;
/// A larger result would overflow most models' context, and end the whole run.
const MAX_RESULT_BYTES: usize = 100_000;
/// For each step. Groq takes five in a request.
const MAX_IMAGES: usize = 4;
/// Travels with each call, so that a cycle ends even when it runs through URLs.
const DEPTH_KEY: &str = "dev.mcpsmgr/depth";

pub struct Subagent {
    name: String,
    system_prompt: String,
    max_steps: usize,
    model: model::Model,
    capabilities: Vec<Capability>,
}

impl Subagent {
    pub fn new(mut file: AgentFile, context: &Context) -> Result<Self> {
        if file.capabilities.is_empty() {
            file.capabilities.push(serde_json::from_value(json!({
                "name": "ask",
                "description": format!("Give {} a task, and get its answer.", file.agent_name),
                "input_schema": {"properties": {"prompt": {"type": "string"}}, "required": ["prompt"]},
                "prompt_template": "{prompt}",
            }))?);
        }
        let default_prompt = format!(
            "You are {}. Use the tools when they help, then answer plainly.",
            file.agent_name
        );
        Ok(Self {
            model: model::Model::new(&file, context)?,
            name: file.agent_name,
            system_prompt: file.system_prompt.unwrap_or(default_prompt),
            max_steps: file.max_steps.unwrap_or(DEFAULT_MAX_STEPS),
            capabilities: file
                .capabilities
                .into_iter()
                .map(Capability::new)
                .collect::<Result<_>>()?,
        })
    }

    /// Adds one turn to `history` and returns its answer. A turn that fails leaves `history` as it was.
    pub async fn converse(
        &self,
        gateway: &Gateway,
        caller: &Caller,
        history: &mut Vec<ChatMessage>,
        prompt: &str,
        depth: u64,
    ) -> Result<String> {
        ensure!(
            depth < MAX_DEPTH as u64,
            "sub-agents nest more than {MAX_DEPTH} deep; is there a cycle?"
        );
        // An answer made without the tools would look like any other.
        if let Some(failure) = gateway.failures().await.pop() {
            return Err(failure);
        }
        let mut request = ChatRequest::new(history.clone()).with_system(&self.system_prompt);
        request.messages.push(ChatMessage::user(prompt));
        let progress = Progress::new(caller);
        for _ in 0..self.max_steps {
            request.tools = Some(tools(gateway)).filter(|tools| !tools.is_empty());
            progress.report(&format!("{} is thinking", self.name));
            let response = self.model.chat(&mut request).await?;
            let (answer, calls) = (
                response.texts().join("\n"),
                response
                    .tool_calls()
                    .into_iter()
                    .cloned()
                    .collect::<Vec<_>>(),
            );
            let Some(message) = response.into_assistant_message_for_tool_use() else {
                request.messages.push(ChatMessage::assistant(&answer));
                *history = request.messages;
                return Ok(answer);
            };
            let results = join_all(
                calls
                    .iter()
                    .map(|call| self.use_tool(gateway, &progress, call, depth)),
            )
            .await;
            let (responses, images): (Vec<ToolResponse>, Vec<Vec<Image>>) =
                results.into_iter().unzip();
            request.messages.extend([message, responses.into()]);
            request.messages.extend(message_with(images.concat()));
        }
        bail!(
            "{} had no answer after {} steps; `max_steps` raises the limit",
            self.name,
            self.max_steps
        )
    }

    async fn use_tool(
        &self,
        gateway: &Gateway,
        progress: &Progress<'_>,
        call: &ToolCall,
        depth: u64,
    ) -> (ToolResponse, Vec<Image>) {
        progress.report(&format!("{} calls {}", self.name, call.fn_name));
        let given = Some(&call.fn_arguments)
            .filter(|given| !given.is_null())
            .cloned()
            .unwrap_or(json!({}));
        let params = json!({"name": call.fn_name, "arguments": given, "_meta": {DEPTH_KEY: depth + 1, "progressToken": 1}}).to_string();
        let params = Fields::parse(&params).unwrap_or_default();
        let outcome = progress
            .around(|caller| async move {
                gateway
                    .forward(&caller, Kind::Tools, "tools/call", &params)
                    .await
            })
            .await;
        let images = outcome.as_deref().map(images_of).unwrap_or_default();
        let (mut text, is_error) = match outcome {
            Ok(result) => text_of(&result),
            Err(error) => (error.to_string(), true),
        };
        if text.len() > MAX_RESULT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_RESULT_BYTES));
            text += "\n[the rest is left out]";
        }
        if is_error {
            text.insert_str(0, "Error: ");
        }
        (ToolResponse::from_tool_call(call, text), images)
    }
}

/// Not every API takes a picture in a tool's result, so they follow in a message of their own.
fn message_with(images: Vec<Image>) -> Option<ChatMessage> {
    if images.is_empty() {
        return None;
    }
    let mut parts = vec![ContentPart::from_text("The tools returned these images.")];
    if images.len() > MAX_IMAGES {
        parts.push(ContentPart::from_text(format!(
            "Only the first {MAX_IMAGES} are shown."
        )));
    }
    for image in images.into_iter().take(MAX_IMAGES) {
        parts.push(ContentPart::from_binary_base64(
            image.mime_type,
            image.data,
            None,
        ));
    }
    Some(ChatMessage::user(parts))
}

fn tools(gateway: &Gateway) -> Vec<Tool> {
    let describe = |(name, entry): (&String, &crate::gateway::Entry)| {
        let mut tool: Value = serde_json::from_str(&entry.json).unwrap_or_default();
        Tool::new(name.as_str())
            .with_description(tool["description"].as_str().unwrap_or_default())
            .with_schema(tool["inputSchema"].take())
    };
    gateway
        .index()
        .list(Kind::Tools)
        .iter()
        .map(describe)
        .collect()
}

#[async_trait]
impl Toolset for Arc<Subagent> {
    fn tools(&self) -> Vec<Value> {
        self.capabilities.iter().map(Capability::tool).collect()
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let name = params.text("name").unwrap_or_default();
        let capability = self
            .capabilities
            .iter()
            .find(|capability| capability.written.name == name);
        let capability = capability.ok_or_else(|| RpcError::invalid_params("Unknown tool"))?;
        let depth = params
            .object("_meta")
            .raw(DEPTH_KEY)
            .and_then(|depth| depth.parse().ok())
            .unwrap_or(0);
        let run = async {
            self.converse(
                gateway,
                caller,
                &mut Vec::new(),
                &capability.prompt(arguments(params)?)?,
                depth,
            )
            .await
        };
        reply(run.await)
    }
}
