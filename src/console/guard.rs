//! Who may use the HTTP port: whoever could log in on the wire, and no page that a browser has from elsewhere.
//!
//! Such a page sends its own Origin, or for an image or a frame, Sec-Fetch-Site; or, if its owner has pointed its name at
//! this machine, its own Host.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::mpsc;

use super::{Opening, Refusal, opened};
use crate::coordinator::{Database, Logins, Notice, Session, Settings};
use crate::error::{Error, SqlState};

pub struct Access {
    /// That of the role `weir`. With one, every request has to give its role's.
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
}

/// Whom a request is from. Each route gets one, and has no other way to the database.
#[derive(Clone)]
pub struct Caller(Database, Settings);

impl Caller {
    /// Each request has its own.
    pub fn session(&self) -> (Session, mpsc::Receiver<Notice>) {
        self.0.session(self.1.clone())
    }
}

/// The user and the password of Basic authentication.
fn credentials(authorization: &str) -> Option<(String, String)> {
    let (_, encoded) = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let given = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    given.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn foreign(message: &str, hint: &str) -> Refusal {
    Refusal(StatusCode::FORBIDDEN, Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).with_hint(hint))
}

/// Enough for the console's files, which hold no data, and to which any site may link.
pub async fn check_host(
    State(access): State<Arc<Access>>,
    Extension(local): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !access.is_own(text(request.headers(), header::HOST).unwrap_or_default(), local) {
        return Err(foreign("the Host is not this server", "Use its address, or start it with --http-host NAME."));
    }
    Ok(next.run(request).await)
}

/// It relies on [`check_host`].
pub async fn check_caller(
    State((logins, database)): State<(Arc<Logins>, Opening)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let headers = request.headers();
    let host = text(headers, header::HOST).unwrap_or_default();
    let is_own_page =
        |origin: &str| origin.split_once("://").is_some_and(|(_, place)| place.eq_ignore_ascii_case(host));
    let is_own_site = |site: &str| matches!(site, "same-origin" | "none");
    if !text(headers, header::ORIGIN).is_none_or(is_own_page)
        || !text(headers, "sec-fetch-site").is_none_or(is_own_site)
    {
        return Err(foreign("the Origin is not this server", "A page from another site cannot use Weir."));
    }
    let unauthorized = |error| Refusal(StatusCode::UNAUTHORIZED, error);
    let (user, password) = match text(headers, header::AUTHORIZATION).and_then(credentials) {
        Some(given) => given,
        None if logins.asks_for_password() => {
            let hint =
                "Use Basic authentication, as a role with its password, or as weir with the server's WEIR_PASSWORD.";
            return Err(unauthorized(
                Error::new(SqlState::INVALID_PASSWORD, "password authentication failed").with_hint(hint),
            ));
        }
        None => ("weir".into(), String::new()),
    };
    let (database, mut settings) = (opened(&database)?, Settings::new(&user, "weir"));
    let proven = logins.check(database, &user, &password).await.map_err(unauthorized)?;
    database.admit(&mut settings, proven).map_err(unauthorized)?;
    request.extensions_mut().insert(Caller(database.clone(), settings));
    Ok(next.run(request).await)
}
