//! The tasks that servers are running for clients, so that a request about one finds its server.
//!
//! Revision 2025-11-25 has a task under `task` in a result. The later extension has its keys in the result.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::instance::Instance;
use super::relay::Route;
use super::{Caller, lock, random_token};
use crate::mcp::connection::Owner;
use crate::mcp::message::{Fields, RpcError, quote};
use crate::mcp::peer::Peer;

const MAX_TASKS: usize = 10_000;
/// A task that nobody has asked about for this long is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";

struct Task {
    /// The server's own id for it, which the client has too unless another server used that first.
    own_id: String,
    /// It is gone after a reload, while the process may still run the task.
    instance: Weak<Instance>,
    peer: Weak<Peer>,
    /// Keeps the server running, through an idle stop or a reload, until the task has ended.
    unfinished_on: Option<Arc<Peer>>,
    used: Instant,
}

/// Where a task runs, and under which id.
pub struct Runner {
    pub peer: Arc<Peer>,
    pub instance: Option<Arc<Instance>>,
    pub own_id: String,
}

/// By the client and the id that it knows.
#[derive(Default)]
pub struct Tasks(Mutex<HashMap<(Owner, String), Task>>);

/// The id of the task that a call's result stands for, if it does.
pub fn id_in_result(result: &str) -> Option<String> {
    memchr::memmem::find(result.as_bytes(), br#""taskId""#)?;
    let result = Fields::parse(result)?;
    if result.text("resultType").as_deref() == Some("task") {
        return result.text("taskId").map(String::from);
    }
    result.object("task").text("taskId").map(String::from)
}

impl Tasks {
    /// Remembers the task in a call's result, if there is one. Returns the result for the client.
    pub fn remember(&self, caller: &Caller, route: &Route, result: String) -> String {
        let Some(own_id) = id_in_result(&result) else {
            return result;
        };
        let owner = caller.session.owner;
        let mut tasks = lock(&self.0);
        if tasks.len() >= MAX_TASKS
            && let Some(oldest) = tasks.values().map(|task| task.used).min()
        {
            tasks.retain(|_, task| task.used > oldest);
        }
        let is_taken = tasks.contains_key(&(owner, own_id.clone()));
        let shown_id = if is_taken {
            random_token()
        } else {
            own_id.clone()
        };
        let task = Task {
            own_id,
            instance: Arc::downgrade(&route.instance),
            peer: Arc::downgrade(&route.peer),
            unfinished_on: Some(route.peer.clone()),
            used: Instant::now(),
        };
        let result = if is_taken {
            with_id(&result, &shown_id)
        } else {
            result
        };
        tasks.insert((owner, shown_id), task);
        result
    }

    /// The server that runs a client's task, and its own id for it.
    pub fn find(&self, owner: Owner, shown_id: &str) -> Result<Runner, RpcError> {
        let mut tasks = lock(&self.0);
        let Some(task) = tasks.get_mut(&(owner, shown_id.to_owned())) else {
            return Err(RpcError::invalid_params(&format!(
                "there is no task `{shown_id}`"
            )));
        };
        task.used = Instant::now();
        let Some(peer) = task.peer.upgrade() else {
            return Err(RpcError::invalid_params(&format!(
                "the server of the task `{shown_id}` has stopped"
            )));
        };
        Ok(Runner {
            peer,
            instance: task.instance.upgrade(),
            own_id: task.own_id.clone(),
        })
    }

    pub fn forget(&self, owner: Owner, shown_id: &str) {
        lock(&self.0).remove(&(owner, shown_id.to_owned()));
    }

    /// Takes a server's answer about a task. Returns it with the id that the client knows.
    pub fn note_answer(
        &self,
        owner: Owner,
        shown_id: &str,
        method: &str,
        result: String,
    ) -> String {
        let mut tasks = lock(&self.0);
        let Some(task) = tasks.get_mut(&(owner, shown_id.to_owned())) else {
            return result;
        };
        let fields = Fields::parse(&result).unwrap_or_default();
        let status = fields.text("status");
        // A legacy client has yet to fetch the result of a task that has completed.
        let has_ended = method == "tasks/result"
            || matches!(status.as_deref(), Some("cancelled" | "failed"))
            || fields.raw("result").or(fields.raw("error")).is_some();
        if has_ended {
            task.unfinished_on = None;
        }
        if task.own_id == shown_id {
            result
        } else {
            with_id(&result, shown_id)
        }
    }

    /// The ids that a client knows its tasks by.
    pub fn ids_of(&self, owner: Owner) -> Vec<String> {
        let tasks = lock(&self.0);
        let own = tasks.keys().filter(|(other, _)| *other == owner);
        let mut ids: Vec<String> = own.map(|(_, id)| id.clone()).collect();
        ids.sort();
        ids
    }

    /// The client that a server's notification about a task is for, and the parameters for that client.
    pub fn addressee(&self, peer: &Arc<Peer>, params: &str) -> Option<(Owner, String)> {
        let fields = Fields::parse(params)?;
        let own_id = fields.text("taskId")?;
        let tasks = lock(&self.0);
        let ((owner, shown_id), _) = tasks
            .iter()
            .find(|(_, task)| task.own_id == own_id && task.peer.as_ptr() == Arc::as_ptr(peer))?;
        Some((*owner, with_id(params, shown_id)))
    }

    pub fn forget_client(&self, owner: Owner) {
        lock(&self.0).retain(|(other, _), _| *other != owner);
    }

    pub fn drop_expired(&self) {
        lock(&self.0).retain(|_, task| task.used.elapsed() < FORGET_AFTER);
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// The object with `id` wherever it names its task.
fn with_id(object: &str, id: &str) -> String {
    let Some(original) = Fields::parse(object) else {
        return object.to_owned();
    };
    let mut renamed = original.clone();
    if original.raw("taskId").is_some() {
        renamed.set("taskId", quote(id));
    }
    for key in ["task", "_meta", RELATED_TASK_KEY] {
        if let Some(inner) = original.raw(key) {
            renamed.set(key, with_id(inner, id));
        }
    }
    renamed.to_json()
}
