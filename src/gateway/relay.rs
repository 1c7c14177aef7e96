//! Passing one request to an upstream, and bridging what it asks back when the two sides differ in era.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ErrorCode;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::activity::Recording;
use super::held::{Claim, HeldCall, Question};
use super::instance::Instance;
use super::roots::{self, Roots};
use super::session::wants_log;
use super::tasks::{self, Runner};
use super::{Caller, Gateway, Upstream, lock};
use crate::mcp::connection::{Call, Event};
use crate::mcp::message::{Fields, Outcome, RpcError, quote};
use crate::mcp::peer::Peer;
use crate::mcp::protocol::{Era, capability_for};
use crate::mcp::queue::STALL_TIME;

const MAX_ROUNDS: usize = 32;
/// Questions that a server asks within this time go to a modern client together.
const GATHER_TIME: Duration = Duration::from_millis(20);
/// The key under which we ask a modern client for its roots, before a call.
const ROOTS_KEY: &str = "mcpsmgr-roots";
/// How long a server may take to answer `tasks/cancel`.
const CANCEL_TIME: Duration = Duration::from_secs(10);
/// A result up to this size is kept even for a client that has stalled.
const SMALL_RESULT_BYTES: usize = 16 << 10;

/// The instance and the connection that a client's request goes to.
#[derive(Clone)]
pub struct Route {
    pub instance: Arc<Instance>,
    pub peer: Arc<Peer>,
}

/// `params` already carry the upstream's own name or URI. The call is made once and never replayed.
pub async fn relay(
    gateway: &Gateway,
    caller: &Caller,
    upstream: &Upstream,
    method: &str,
    params: Fields<'_>,
) -> Outcome {
    let mut recording = Recording::begin(gateway, caller, upstream, method, &params);
    let outcome = pass(
        gateway,
        caller,
        upstream,
        method,
        params,
        recording.as_mut(),
    )
    .await;
    if let Some(recording) = &mut recording {
        recording.end(&outcome);
    }
    outcome
}

async fn pass(
    gateway: &Gateway,
    caller: &Caller,
    upstream: &Upstream,
    method: &str,
    mut params: Fields<'_>,
    recording: Option<&mut Recording<'_>>,
) -> Outcome {
    let mut resumed = None;
    if caller.era == Era::Modern && upstream.backend.era() == Some(Era::Legacy) {
        if let Some(answer) = params.object("inputResponses").raw(ROOTS_KEY) {
            caller.session.remember_roots(Roots::from_result(answer));
        } else if let Some(token) = params.text("requestState") {
            let claim = claim(caller, upstream, method, &params);
            resumed = Some(gateway.held.resume(caller, &token, &claim, &params)?);
        }
        params.remove("inputResponses");
    }
    let route = match &resumed {
        Some(held) => held.route.clone(),
        None => match find_route(caller, upstream, method).await? {
            Some(route) => route,
            None => {
                let requests = json!({ROOTS_KEY: {"method": roots::METHOD, "params": {}}});
                return Ok(
                    json!({"resultType": "input_required", "inputRequests": requests}).to_string(),
                );
            }
        },
    };

    if let Some(recording) = recording {
        recording.log = Some(route.peer.connection.log.clone());
    }
    let options = &upstream.mount.definition.variants.default.options;
    let mut exchange = Exchange {
        gateway,
        caller,
        upstream,
        route: &route,
        method,
        limit: options.tool_timeout_ms.map(Duration::from_millis),
        is_answered: false,
    };
    let outcome = match exchange.limit {
        None => exchange.run(params, resumed).await,
        Some(limit) => timeout(limit, exchange.run(params, resumed))
            .await
            .map_err(|_| {
                RpcError::internal(&format!(
                    "`{}` did not answer within {} ms",
                    upstream.name(),
                    limit.as_millis()
                ))
            })?,
    };
    exchange.is_answered = true;
    match outcome {
        Ok(result) if method == "tools/call" => Ok(gateway.tasks.remember(caller, &route, result)),
        Ok(result) => Ok(result),
        Err(error) => Err(exchange.error_for_client(error)),
    }
}

/// Starts the instance for the caller's roots. Returns `None` when a modern client has to be asked for them
/// first, which only some methods allow.
pub async fn find_route(
    caller: &Caller,
    upstream: &Upstream,
    method: &str,
) -> anyhow::Result<Option<Route>> {
    let backend = &upstream.backend;
    if !backend.uses_roots() {
        let instance = backend.instance_for(None)?;
        instance.peer_now().await?;
        // It may have asked for them as it started.
        if !backend.uses_roots() {
            let peer = instance.peer_for_call().await?;
            return Ok(Some(Route { instance, peer }));
        }
    }
    let roots = match caller.era {
        Era::Legacy => Some(Box::pin(caller.roots()).await),
        Era::Modern => caller.session.known_roots(),
    };
    let allows_questions = ["tools/call", "prompts/get", "resources/read"].contains(&method);
    if roots.is_none() && allows_questions && caller.can_answer(roots::METHOD, "{}") {
        return Ok(None);
    }
    let instance = backend.instance_for(roots.as_ref())?;
    let peer = instance.peer_for_call().await?;
    Ok(Some(Route { instance, peer }))
}

fn claim(caller: &Caller, upstream: &Upstream, method: &str, params: &Fields) -> Claim {
    let target = params.raw("name").or(params.raw("uri")).unwrap_or_default();
    Claim {
        owner: caller.session.owner,
        request: format!("{} {method} {target}", upstream.name()),
    }
}

/// One request on its way through. The instance learns whether the server answered it.
struct Exchange<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    upstream: &'a Upstream,
    route: &'a Route,
    method: &'a str,
    limit: Option<Duration>,
    is_answered: bool,
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if self.is_answered {
            self.route.instance.note_answer();
        } else {
            self.route.instance.note_silence(self.limit);
        }
    }
}

impl Exchange<'_> {
    async fn run(&self, mut params: Fields<'_>, resumed: Option<HeldCall>) -> Outcome {
        let peer = &self.route.peer;
        if peer.greeting.era == Era::Modern {
            params.remove("task");
            return self.with_modern_server(params).await;
        }
        self.set_log_level().await;
        if let Some(held) = resumed {
            return Box::pin(self.for_modern_client(held)).await;
        }
        let call = peer.start(self.method, &params, &self.caller.requester());
        match self.caller.era {
            Era::Legacy => converse(self.caller, Some(&self.route.instance), call).await,
            Era::Modern => {
                let held = HeldCall {
                    call,
                    route: self.route.clone(),
                    claim: claim(self.caller, self.upstream, self.method, &params),
                    questions: Vec::new(),
                };
                self.for_modern_client(held).await
            }
        }
    }

    /// Clients share a legacy server, so it logs for the most curious and we filter for the rest.
    async fn set_log_level(&self) {
        let Route { instance, peer } = self.route;
        if let Some(level) = self.caller.log_level
            && peer.offers("logging")
            && instance.lower_log_level(level)
        {
            let params = json!({"level": level.name()}).to_string();
            let _ = peer.request("logging/setLevel", &params).await;
        }
    }

    /// Runs a legacy server's call until it ends, or has questions. Then it is held, and they are the result.
    async fn for_modern_client(&self, mut held: HeldCall) -> Outcome {
        let mut refused_method: Option<String> = None;
        loop {
            let event = if held.questions.is_empty() {
                held.call.next().await
            } else {
                match timeout(GATHER_TIME, held.call.next()).await {
                    Ok(event) => event,
                    Err(_) => return self.gateway.held.hold(held),
                }
            };
            match event {
                Event::Done(Err(error)) => {
                    return Err(refused_method.map_or(error, |method| missing_capability(&method)));
                }
                Event::Done(Ok(result)) => {
                    return deliverable(self.caller, &held.call, result).await;
                }
                Event::Notification { method, params } => pass_on(self.caller, &method, &params),
                Event::Request { id, method, params } => {
                    let instance = &self.route.instance;
                    let asks_for_roots = method == roots::METHOD;
                    if asks_for_roots && lock(&instance.roots).are_given() {
                        roots::answer(instance, &held.call.connection, id, None);
                    } else if asks_for_roots
                        && self.gateway.has_many_clients()
                        && held.call.connection.client_calls() > 1
                    {
                        // Clients without a session may look alike, so the question may be about another's
                        // call. From now on each is asked for its roots first.
                        self.upstream.backend.note_use_of_roots();
                        let refusal =
                            RpcError::internal("several clients have calls in flight; try again");
                        held.call.connection.respond(&id, &Err(refusal));
                    } else if self.caller.can_answer(&method, &params) {
                        if asks_for_roots {
                            self.upstream.backend.note_use_of_roots();
                            lock(&instance.roots).await_client();
                        }
                        held.questions.push(Question { id, method, params });
                    } else {
                        let refusal = Err(RpcError::method_not_found(&method));
                        held.call.connection.respond(&id, &refusal);
                        refused_method = Some(method);
                    }
                }
            }
        }
    }

    /// For a legacy client, the server's rounds of questions are put to it here, one request at a time.
    async fn with_modern_server(&self, mut params: Fields<'_>) -> Outcome {
        let caller = self.caller;
        for _ in 0..MAX_ROUNDS {
            let call = self
                .route
                .peer
                .start(self.method, &params, &caller.requester());
            let text = converse(caller, None, call).await?;
            if caller.era == Era::Modern {
                return Ok(text);
            }
            let Some(mut result) = Fields::parse(&text) else {
                return Ok(text);
            };
            match result.text("resultType").as_deref() {
                Some("input_required") => {}
                Some("task") => return Ok(text),
                _ => {
                    result.remove("resultType");
                    return Ok(result.to_json());
                }
            }
            let answers = Box::pin(ask_all(caller, &result.object("inputRequests"))).await?;
            params.set("inputResponses", answers);
            match result.raw("requestState") {
                Some(state) => params.set("requestState", state.to_owned()),
                None => params.remove("requestState"),
            }
        }
        Err(RpcError::internal(&format!(
            "the server still wants input after {MAX_ROUNDS} rounds"
        )))
    }

    /// Names a server that has stopped, and gives a missing resource the code of the client's era.
    fn error_for_client(&self, error: RpcError) -> RpcError {
        let peer = &self.route.peer;
        if peer.connection.is_closed() {
            return RpcError::internal(&format!("`{}` stopped: {error}", self.upstream.name()));
        }
        if self.method != "resources/read" {
            return error;
        }
        match (error.code(), self.caller.era, peer.greeting.era) {
            (Some(ErrorCode::RESOURCE_NOT_FOUND), Era::Modern, _) => {
                error.with_code(ErrorCode::INVALID_PARAMS)
            }
            (Some(ErrorCode::INVALID_PARAMS), Era::Legacy, Era::Modern) => {
                error.with_code(ErrorCode::RESOURCE_NOT_FOUND)
            }
            _ => error,
        }
    }
}

/// Puts a modern server's `inputRequests` to a legacy client, and returns the `inputResponses`.
async fn ask_all(caller: &Caller, requests: &Fields<'_>) -> Outcome {
    let mut answers = Vec::new();
    for (key, request) in requests.iter() {
        let request = Fields::parse(request).unwrap_or_default();
        let method = request.text("method").unwrap_or_default();
        let params = request.raw("params").unwrap_or("{}");
        if !caller.can_answer(&method, params) {
            return Err(missing_capability(&method));
        }
        answers.push(format!(
            "{}:{}",
            quote(key),
            caller.ask(&method, params).await?
        ));
    }
    Ok(format!("{{{}}}", answers.join(",")))
}

/// Runs a call to its end, with the server's questions put to a legacy client as they come.
async fn converse(caller: &Caller, instance: Option<&Arc<Instance>>, mut call: Call) -> Outcome {
    // It ends with the call, which withdraws a question that is still open.
    let mut questions = None;
    loop {
        match call.next().await {
            Event::Done(outcome) => return deliverable(caller, &call, outcome?).await,
            Event::Notification { method, params } => pass_on(caller, &method, &params),
            Event::Request { id, method, params } => match instance {
                Some(instance) if method == roots::METHOD => {
                    roots::answer(instance, &call.connection, id, Some(caller.clone()))
                }
                _ => {
                    let caller = caller.clone();
                    let connection = call.connection.clone();
                    let asking =
                        async move { connection.respond(&id, &caller.ask(&method, &params).await) };
                    questions.get_or_insert_with(JoinSet::new).spawn(asking);
                }
            },
        }
    }
}

/// Waits until the client has room for a result, and holds the server back meanwhile. For a client that has
/// stopped reading, a large result is dropped, so that the server can go on for the others.
async fn deliverable(caller: &Caller, call: &Call, result: String) -> Outcome {
    let backlog = caller.outbox.backlog();
    if result.len() <= SMALL_RESULT_BYTES || !backlog.is_full() {
        return Ok(result);
    }
    let _held = call.connection.hold_result(result.len());
    if Box::pin(backlog.room_unless_stalled()).await {
        return Ok(result);
    }
    Err(RpcError::internal(&format!(
        "the call ran, but its result was dropped, because the client read nothing for {} s",
        STALL_TIME.as_secs()
    )))
}

/// Passes a request about a task, such as `tasks/get`, to the server that runs it.
pub async fn about_task(
    gateway: &Gateway,
    caller: &Caller,
    method: &str,
    params: &Fields<'_>,
) -> Outcome {
    let owner = caller.session.owner;
    let shown_id = params.text("taskId").unwrap_or_default();
    let runner = gateway.tasks.find(owner, &shown_id)?;
    let result = ask_runner(caller, &runner, method, params.clone()).await?;
    Ok(gateway.tasks.note_answer(owner, &shown_id, method, result))
}

async fn ask_runner(
    caller: &Caller,
    runner: &Runner,
    method: &str,
    mut params: Fields<'_>,
) -> Outcome {
    params.set("taskId", quote(&runner.own_id));
    let call = runner.peer.start(method, &params, &caller.requester());
    converse(caller, runner.instance.as_ref(), call).await
}

/// A task that the client does not know of, which is cancelled if the client gives its call up.
struct HiddenTask {
    runner: Runner,
    has_ended: bool,
}

impl Drop for HiddenTask {
    fn drop(&mut self) {
        if !self.has_ended
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let params = json!({"taskId": self.runner.own_id}).to_string();
            let mut call = self.runner.peer.start_own("tasks/cancel", &params);
            runtime.spawn(async move { timeout(CANCEL_TIME, call.outcome()).await });
        }
    }
}

/// Calls a tool that only runs as a task, for a client that did not ask for one, and waits for its result.
pub async fn as_task(
    gateway: &Gateway,
    caller: &Caller,
    upstream: &Upstream,
    mut params: Fields<'_>,
) -> Outcome {
    params.set("task", "{}");
    let result = relay(gateway, caller, upstream, "tools/call", params).await?;
    let Some(id) = tasks::id_in_result(&result) else {
        return Ok(result);
    };
    let mut task = HiddenTask {
        runner: gateway.tasks.find(caller.session.owner, &id)?,
        has_ended: false,
    };
    gateway.tasks.forget(caller.session.owner, &id);
    let outcome = ask_runner(
        &caller.nested(),
        &task.runner,
        "tasks/result",
        Fields::default(),
    )
    .await;
    task.has_ended = true;
    outcome
}

/// Sends progress under the client's own token, and logs that are loud enough for it.
fn pass_on(caller: &Caller, method: &str, params: &str) {
    let mut fields = Fields::parse(params).unwrap_or_default();
    match (method, &caller.progress_token) {
        ("notifications/progress", Some(token)) => {
            fields.set("progressToken", token.as_str());
            caller.notify(method, &fields.to_json());
        }
        ("notifications/message", _) if wants_log(caller.era, caller.log_level, &fields) => {
            caller.notify(method, params)
        }
        _ => {}
    }
}

fn missing_capability(method: &str) -> RpcError {
    let name = capability_for(method);
    RpcError::with_data(
        ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
        &format!("the server needs the client's `{name}` capability"),
        json!({"requiredCapabilities": {name: {}}}),
    )
}
