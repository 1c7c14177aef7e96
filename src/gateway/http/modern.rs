//! What 2026-07-28 adds to HTTP: headers that must agree with the body, and statuses for some errors.

use http::{HeaderMap, StatusCode};
use rmcp::model::ErrorCode;
use rmcp::transport::common::http_header::{HEADER_MCP_METHOD, HEADER_MCP_NAME};

use super::body::{Response, json};
use crate::gateway::Gateway;
use crate::gateway::session::{missing_meta, unsupported_version};
use crate::mcp::headers;
use crate::mcp::message::{self, Fields, RpcError};
use crate::mcp::peer::Kind;
use crate::mcp::protocol::*;

const VERSION_HEADER: &str = "mcp-protocol-version";

/// The request's era, once its headers are found in order.
pub fn check(
    gateway: &Gateway,
    headers: &HeaderMap,
    message: &Fields,
    params: &Fields,
) -> Result<Era, Box<Response>> {
    let refuse = |error: RpcError| {
        Box::new(json(
            StatusCode::BAD_REQUEST,
            message::refusal(message.raw("id").unwrap_or("null"), &error),
        ))
    };
    let meta = params.object("_meta");
    let (announced, stated) = (
        headers
            .get(VERSION_HEADER)
            .map(|value| value.to_str().unwrap_or_default()),
        meta.text(VERSION_KEY),
    );
    let method = message.text("method").unwrap_or_default();
    let agree = |header: &str, body: Option<&str>| match headers
        .get(header)
        .map(|value| headers::decode(value.as_bytes()))
    {
        sent if sent.as_ref().map(Option::as_deref) == body.map(Some) => Ok(()),
        _ => Err(refuse(RpcError::new(
            ErrorCode::HEADER_MISMATCH,
            &format!("the `{header}` header does not match the body"),
        ))),
    };
    match (announced, &stated) {
        (_, None) if announced.is_none_or(is_legacy_version) || method == "initialize" => {
            return Ok(Era::Legacy);
        }
        (Some(version), None) if version != MODERN.as_str() => {
            return Err(refuse(unsupported_version(version)));
        }
        (_, None) if message.raw("id").is_none() => return Ok(Era::Modern),
        (_, None) => return Err(refuse(missing_meta())),
        (_, Some(version)) => agree(VERSION_HEADER, Some(version))?,
    }
    if stated.as_deref() == Some(MODERN.as_str())
        && meta.raw(CAPABILITIES_KEY).is_none()
        && message.raw("id").is_some()
    {
        return Err(refuse(missing_meta()));
    }
    agree(HEADER_MCP_METHOD, Some(&method))?;
    if let Some(name) = headers::name_key(&method).and_then(|key| params.text(key)) {
        agree(HEADER_MCP_NAME, Some(&name))?;
        let index = gateway.index();
        for mirrored in index
            .list(Kind::Tools)
            .get(&*name)
            .filter(|_| method == "tools/call")
            .into_iter()
            .flat_map(|entry| &entry.mirrored)
        {
            agree(&mirrored.header, mirrored.value(params).as_deref())?;
        }
    }
    Ok(Era::Modern)
}

pub fn status(response: &str) -> StatusCode {
    let error = message::after_id(response)
        .and_then(|rest| rest.strip_prefix(r#","error":"#)?.strip_suffix('}'));
    match error.and_then(|error| RpcError::from_json(error).code()) {
        Some(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(
            ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
            | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY
            | ErrorCode::HEADER_MISMATCH,
        ) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
