//! Who may use the HTTP port: whoever could log in on the wire, and no page that a browser has from elsewhere.
//!
//! Such a page sends its own Origin; or, if its owner has pointed its name at this machine, its own Host.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::Refusal;
use crate::error::{Error, SqlState};

pub struct Access {
    /// That of the user `weir`.
    pub password: Option<String>,
    /// What clients may call the server, beside `localhost` and its address.
    pub hosts: Vec<String>,
}

impl Access {
    fn is_own(&self, host: &str, local: SocketAddr) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_matches(['[', ']']);
        let is_own_address = name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip == local.ip().to_canonical());
        is_own_address
            || self.hosts.iter().map(String::as_str).chain(["localhost"]).any(|it| it.eq_ignore_ascii_case(name))
    }

    fn admits(&self, authorization: Option<&str>) -> bool {
        let Some(password) = &self.password else { return true };
        let basic =
            authorization.and_then(|it| it.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let given = basic.and_then(|(_, encoded)| STANDARD.decode(encoded.trim()).ok()).unwrap_or_default();
        given.ct_eq(format!("weir:{password}").as_bytes()).into()
    }
}

pub async fn check(
    State(access): State<Arc<Access>>,
    Extension(local): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let foreign = |message: &str, hint: &str| {
        Err(Refusal(StatusCode::FORBIDDEN, Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).with_hint(hint)))
    };
    let headers = request.headers();
    let text = |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    if !access.is_own(host, local) {
        return foreign("the Host is not this server", "Use its address, or start it with --http-host NAME.");
    }
    let is_own_page =
        |origin: &str| origin.split_once("://").is_some_and(|(_, place)| place.eq_ignore_ascii_case(host));
    if !text(header::ORIGIN).is_none_or(is_own_page) {
        return foreign("the Origin is not this server", "A page from another site cannot write to Weir.");
    }
    if !access.admits(text(header::AUTHORIZATION)) {
        let error = Error::new(SqlState::INVALID_PASSWORD, "password authentication failed")
            .with_hint("Use Basic authentication as the user weir, with the server's WEIR_PASSWORD.");
        return Err(Refusal(StatusCode::UNAUTHORIZED, error));
    }
    Ok(next.run(request).await)
}
