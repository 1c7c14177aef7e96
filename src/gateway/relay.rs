//! Passing one request to an upstream, and bridging what it asks back when the two sides differ in era.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ErrorCode;
use serde_json::json;

use super::session::wants_log;
use super::{Caller, Gateway, Upstream, random_token};
use crate::mcp::connection::{Call, Event, Owner};
use crate::mcp::message::{self, Fields, Outcome, quote};
use crate::mcp::peer::Peer;
use crate::mcp::protocol::{Era, capability_for};

const MAX_ROUNDS: usize = 32;
const MAX_HELD: usize = 1024;
const GATHER_TIME: Duration = Duration::from_millis(20);
/// Time for a person to fill in a form.
const HOLD_TIME: Duration = Duration::from_secs(15 * 60);

/// A legacy upstream's call, kept open while a modern client goes to find the answers.
pub(super) struct Held {
    call: Call,
    /// The owner, method and target that may resume it.
    claim: (Owner, String),
    questions: Vec<Question>,
}

struct Question {
    key: String,
    id: String,
    /// As it goes into `inputRequests`.
    request: String,
}

impl Gateway {
    /// `params` already carry the upstream's own name or URI. The call is made once and never replayed.
    pub(super) async fn relay(
        &self,
        caller: &Caller,
        upstream: &Arc<Upstream>,
        method: &str,
        params: &Fields<'_>,
    ) -> Outcome {
        let peer = upstream
            .peer()
            .await
            .map_err(|error| message::internal_error(&error))?;
        let exchange = async {
            match peer.greeting.era {
                Era::Legacy => {
                    self.with_legacy(caller, upstream, &peer, method, params)
                        .await
                }
                Era::Modern => with_modern(caller, &peer, method, params).await,
            }
        };
        let outcome = match upstream
            .mount
            .definition
            .variants
            .default
            .options
            .tool_timeout_ms
        {
            None => exchange.await,
            Some(limit) => tokio::time::timeout(Duration::from_millis(limit), exchange)
                .await
                .unwrap_or_else(|_| {
                    Err(message::internal_error(&format!(
                        "`{}` did not answer within {limit} ms",
                        upstream.name()
                    )))
                }),
        };
        outcome.map_err(|error| match message::error_code(&error) {
            _ if peer.connection.is_closed() => message::internal_error(&format!(
                "`{}` stopped: {}",
                upstream.name(),
                message::error_text(&error)
            )),
            Some(ErrorCode::RESOURCE_NOT_FOUND)
                if caller.era == Era::Modern && method == "resources/read" =>
            {
                with_code(&error, ErrorCode::INVALID_PARAMS)
            }
            Some(ErrorCode::INVALID_PARAMS)
                if (caller.era, peer.greeting.era, method)
                    == (Era::Legacy, Era::Modern, "resources/read") =>
            {
                with_code(&error, ErrorCode::RESOURCE_NOT_FOUND)
            }
            _ => error,
        })
    }

    async fn with_legacy(
        &self,
        caller: &Caller,
        upstream: &Upstream,
        peer: &Peer,
        method: &str,
        params: &Fields<'_>,
    ) -> Outcome {
        if let Some(level) = caller.log_level.filter(|level| {
            peer.offers("logging") && upstream.state().log_level.is_none_or(|set| *level < set)
        }) {
            // Clients share the server, so it logs for the most curious and we filter for the rest.
            upstream.state().log_level = Some(level);
            let _ = peer
                .request(
                    "logging/setLevel",
                    &json!({"level": level.name()}).to_string(),
                )
                .await;
        }
        if caller.era == Era::Legacy {
            return converse(caller, peer.start(method, params, &caller.behalf())).await;
        }

        let target = params.raw("name").or(params.raw("uri")).unwrap_or_default();
        let claim = (
            caller.session.owner,
            format!("{} {method} {target}", upstream.name()),
        );
        let mut held = match params.text("requestState") {
            Some(token) => self.resume(&token, &claim, params)?,
            None => Held {
                call: peer.start(method, params, &caller.behalf()),
                claim,
                questions: Vec::new(),
            },
        };
        let mut lacking = None;
        // Questions that were asked together go to the client together.
        while let Some(event) = if held.questions.is_empty() {
            Some(held.call.next().await)
        } else {
            tokio::time::timeout(GATHER_TIME, held.call.next())
                .await
                .ok()
        } {
            match event {
                Event::Done(Err(error)) => {
                    return Err(lacking.map_or(error, |method: String| missing_capability(&method)));
                }
                Event::Done(outcome) => return outcome,
                Event::Notification { method, params } => pass_on(caller, &method, &params).await,
                Event::Request { id, method, params } if caller.can_answer(&method, &params) => {
                    let request = format!(r#"{{"method":{},"params":{params}}}"#, quote(&method));
                    held.questions.push(Question {
                        key: format!("{}-{}", capability_for(&method), id.trim_matches('"')),
                        id,
                        request,
                    });
                }
                Event::Request { id, method, .. } => {
                    held.call
                        .connection
                        .respond(&id, &Err(message::method_not_found(&method)));
                    lacking = Some(method);
                }
            }
        }
        self.hold(held)
    }

    /// The state is a handle that nobody can guess or alter, good for one use by the client that got it.
    fn hold(&self, held: Held) -> Outcome {
        let requests: Vec<String> = held
            .questions
            .iter()
            .map(|question| format!("{}:{}", quote(&question.key), question.request))
            .collect();
        let (token, mut state) = (random_token(), self.state());
        if state.held.len() >= MAX_HELD {
            return Err(message::internal_error(
                "too many calls are waiting for input",
            ));
        }
        held.call.set_parked(true);
        state.held.insert(token.clone(), held);
        let result = format!(
            r#"{{"resultType":"input_required","inputRequests":{{{}}},"requestState":"{token}"}}"#,
            requests.join(",")
        );
        let gateway = self.this.clone();
        tokio::spawn(async move {
            tokio::time::sleep(HOLD_TIME).await;
            gateway
                .upgrade()
                .map(|gateway| gateway.state().held.remove(&token));
        });
        Ok(result)
    }

    /// Delivers the answers. Questions without one stay open, and are asked again.
    fn resume(
        &self,
        token: &str,
        claim: &(Owner, String),
        params: &Fields,
    ) -> Result<Held, String> {
        let mut state = self.state();
        let held = state
            .held
            .get(token)
            .is_some_and(|held| held.claim == *claim)
            .then(|| state.held.remove(token))
            .flatten();
        let mut held = held.ok_or_else(|| {
            message::invalid_params("`requestState` is not valid, or has expired")
        })?;
        held.call.set_parked(false);
        let (answers, connection) = (params.object("inputResponses"), &held.call.connection);
        held.questions.retain(|question| {
            let answer = answers
                .raw(&question.key)
                .filter(|answer| answer.starts_with('{'));
            answer
                .inspect(|answer| connection.respond(&question.id, &Ok(answer.to_string())))
                .is_none()
        });
        Ok(held)
    }
}

/// Runs a call to its end, with the server's questions put to a legacy client as they come.
async fn converse(caller: &Caller, mut call: Call) -> Outcome {
    let mut questions = None;
    loop {
        match call.next().await {
            Event::Done(outcome) => return outcome,
            Event::Notification { method, params } => pass_on(caller, &method, &params).await,
            Event::Request { id, method, params } => {
                let (caller, connection) = (caller.clone(), call.connection.clone());
                // It ends with the call, which withdraws a question that is still open.
                questions
                    .get_or_insert_with(tokio::task::JoinSet::new)
                    .spawn(
                        async move { connection.respond(&id, &caller.ask(&method, &params).await) },
                    );
            }
        }
    }
}

async fn with_modern(caller: &Caller, peer: &Peer, method: &str, params: &Fields<'_>) -> Outcome {
    let mut params = params.clone();
    for _ in 0..MAX_ROUNDS {
        let text = converse(caller, peer.start(method, &params, &caller.behalf())).await?;
        let Some(mut result) = (caller.era == Era::Legacy)
            .then(|| Fields::parse(&text))
            .flatten()
        else {
            return Ok(text);
        };
        if result.text("resultType").as_deref() != Some("input_required") {
            result.remove("resultType");
            return Ok(result.to_json());
        }
        let mut answers = Vec::new();
        for (key, request) in result.object("inputRequests").iter() {
            let request = Fields::parse(request).unwrap_or_default();
            let (method, params) = (
                request.text("method").unwrap_or_default(),
                request.raw("params").unwrap_or("{}"),
            );
            if !caller.can_answer(&method, params) {
                return Err(missing_capability(&method));
            }
            answers.push(format!(
                "{}:{}",
                quote(key),
                caller.ask(&method, params).await?
            ));
        }
        params.set("inputResponses", format!("{{{}}}", answers.join(",")));
        match result.raw("requestState") {
            Some(state) => params.set("requestState", state.to_owned()),
            None => params.remove("requestState"),
        }
    }
    Err(message::internal_error(&format!(
        "the server still wants input after {MAX_ROUNDS} rounds"
    )))
}

/// Progress under the client's own token, and logs that are loud enough for it.
async fn pass_on(caller: &Caller, method: &str, params: &str) {
    let mut fields = Fields::parse(params).unwrap_or_default();
    match (method, &caller.progress_token) {
        ("notifications/progress", Some(token)) => {
            fields.set("progressToken", token.as_str());
            caller.notify(method, &fields.to_json()).await;
        }
        ("notifications/message", _) if wants_log(caller.era, caller.log_level, &fields) => {
            caller.notify(method, params).await
        }
        _ => {}
    }
}

fn missing_capability(method: &str) -> String {
    let name = capability_for(method);
    let message = format!("the server needs the client's `{name}` capability");
    message::error_with_data(
        ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
        &message,
        json!({"requiredCapabilities": {name: {}}}),
    )
}

fn with_code(error: &str, code: ErrorCode) -> String {
    let mut error = Fields::parse(error).unwrap_or_default();
    error.set("code", code.0.to_string());
    error.to_json()
}
