//! From the first byte to a session's settings. Every error here ends the connection.

use bytes::Buf;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, SASLInitialResponse, SecretKey, Startup,
};

use super::registry::{CancelKey, Registration, Registry};
use super::socket::{Frame, Socket, protocol_violation};
use super::{Failure, Outcome, Server};
use crate::catalog::RoleId;
use crate::coordinator::{Challenge, Settings};
use crate::error::{Error, Result, SqlState};
use crate::ports::{Terms, tls_is_required};

const MECHANISM: &str = "SCRAM-SHA-256";
const LOGIN_MESSAGE_BYTES_MAX: usize = 10_000;

/// These stand where a protocol version would.
const CANCEL_REQUEST: (u16, u16) = (1234, 5678);
const TLS_REQUEST: (u16, u16) = (1234, 5679);
const GSS_REQUEST: (u16, u16) = (1234, 5680);

pub async fn log_in<'a>(socket: &mut Socket, server: &'a Server) -> Outcome<(Settings, Registration<'a>)> {
    let startup = read_startup(socket, &server.terms, &server.registry).await?;
    let is_extension = |name: &&String| name.starts_with("_pq_.");
    let extensions: Vec<String> = startup.parameters.keys().filter(is_extension).cloned().collect();
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        socket.output.send(NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, extensions));
    }

    let parameter = |name: &str| startup.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let user = parameter("user").ok_or_else(|| {
        Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, "no user name specified in startup packet")
    })?;
    let proven = match server.logins.challenge(&server.database, user) {
        Some(expected) => Some(authenticate(socket, expected).await?),
        None => None,
    };
    socket.output.send(Authentication::Ok);

    if parameter("replication").is_some_and(|value| !matches!(value, "false" | "off" | "no" | "0")) {
        return Err(Error::unsupported("a replication connection", "Follow changes with SUBSCRIBE.").into());
    }
    let mut settings = Settings::new(user, parameter("database").unwrap_or(user));
    apply_options(&mut settings, parameter("options").unwrap_or(""))?;
    for (name, value) in &startup.parameters {
        if !matches!(name.as_str(), "user" | "database" | "options" | "replication") && !is_extension(&name) {
            settings.set(name, Some(value))?;
        }
    }
    server.database.admit(&mut settings, proven)?;
    let registration = server.registry.register(server.terms.connections_max)?;
    settings.set_process_id(registration.key.process)?;
    settings.keep_as_defaults();
    socket.output.send(BackendKeyData::new(registration.key.process, SecretKey::I32(registration.key.secret)));
    Ok((settings, registration))
}

pub async fn read_startup(socket: &mut Socket, terms: &Terms, registry: &Registry) -> Outcome<Startup> {
    loop {
        let frame = socket.input.opening_frame(LOGIN_MESSAGE_BYTES_MAX).await?;
        let mut body = &frame.body[..];
        let version = body.try_get_u16().ok().zip(body.try_get_u16().ok());
        match version.ok_or_else(|| protocol_violation("invalid length of startup packet"))? {
            (3, _) if terms.requires_tls() && !socket.is_encrypted() => {
                return Err(tls_is_required("Connect with sslmode=require, or better, sslmode=verify-full.").into());
            }
            (3, _) => return Ok(frame.decode()?),
            TLS_REQUEST => socket.negotiate(terms.tls.as_ref().filter(|_| !socket.is_encrypted())).await?,
            GSS_REQUEST => socket.negotiate(None).await?,
            // It is taken without TLS too, as libpq before version 17 sends it in no other way.
            CANCEL_REQUEST => {
                if let (Ok(process), Ok(secret)) = (body.try_get_i32(), body.try_get_i32()) {
                    registry.cancel(CancelKey { process, secret });
                }
                return Err(Failure::Disconnected);
            }
            (major, minor) => {
                let what = format!("frontend protocol {major}.{minor}");
                return Err(Error::unsupported(what, "The server speaks protocol 3.0.").into());
            }
        }
    }
}

async fn authenticate(socket: &mut Socket, expected: Challenge) -> Outcome<RoleId> {
    let first: SASLInitialResponse = challenge(socket, Authentication::SASL(vec![MECHANISM.into()])).await?.decode()?;
    if first.auth_method != MECHANISM {
        return Err(protocol_violation("client selected an invalid SASL authentication mechanism").into());
    }
    let (server_first, exchange) = ScramServerAuth::new()
        .on_client_first_message_with_secret(&first.data.unwrap_or_default(), expected.verifier.scram_secret())
        .map_err(|error| protocol_violation("malformed SCRAM message").with_detail(error.to_string()))?;
    let last = challenge(socket, Authentication::SASLContinue(server_first.into())).await?;
    let server_final = exchange.on_client_final_message(&last.body).ok();
    let role = expected.conclude(server_final.is_some())?;
    socket.output.send(Authentication::SASLFinal(server_final.unwrap_or_default().into()));
    Ok(role)
}

async fn challenge(socket: &mut Socket, request: Authentication) -> Outcome<Frame> {
    socket.output.send(request);
    socket.output.flush().await?;
    loop {
        match socket.input.take(LOGIN_MESSAGE_BYTES_MAX, |_| {})? {
            Some(frame) if frame.tag == b'p' => return Ok(frame),
            Some(frame) => {
                return Err(
                    protocol_violation(format!("expected SASL response, got message type {}", frame.tag)).into()
                );
            }
            None => socket.input.read().await?,
        }
    }
}

/// Reads `-c name=value` and `--name=value`, as in PGOPTIONS.
fn apply_options(settings: &mut Settings, options: &str) -> Result<()> {
    let mut arguments = split_arguments(options).into_iter();
    while let Some(argument) = arguments.next() {
        let assignment = match argument.strip_prefix("-c").or_else(|| argument.strip_prefix("--")) {
            Some("") => arguments.next(),
            rest => rest.map(str::to_owned),
        };
        let Some((name, value)) = assignment.as_deref().and_then(|assignment| assignment.split_once('=')) else {
            let message = format!("invalid command-line argument for server process: {argument}");
            return Err(Error::new(SqlState::SYNTAX_ERROR, message).with_hint("Write each option as -c name=value."));
        };
        settings.set(&name.replace('-', "_"), Some(value))?;
    }
    Ok(())
}

/// Splits at white space that no backslash escapes.
fn split_arguments(options: &str) -> Vec<String> {
    let (mut arguments, mut argument) = (Vec::new(), String::new());
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => argument.extend(characters.next()),
            _ if character.is_whitespace() => arguments.push(std::mem::take(&mut argument)),
            _ => argument.push(character),
        }
    }
    arguments.push(argument);
    arguments.retain(|argument| !argument.is_empty());
    arguments
}
