//! The binary, run as a user would, in a throwaway home.
#![cfg(unix)]

mod agents;
mod browser;
mod doctor;
mod durability;
mod editing;
mod gateway_entry;
mod gateway_http;
mod gateway_lifecycle;
mod gateway_protocol;
mod gateway_tools;
mod github;
mod import;
mod kits;
mod launcher;
mod lossless;
mod namesakes;
mod original;
mod ownership;
mod personal;
mod projects;
mod prompts;
mod reference;
mod review;
mod safety;
mod secrecy;
mod secrets;
mod sequences;
mod sign_in;
mod sources;
mod store;
mod subagents;
mod support;
mod team;
mod upgrade;
mod values;
