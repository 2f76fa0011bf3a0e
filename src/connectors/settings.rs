//! A connector's options.
//!
//! An option exists if the connector asks for it. One that was given and never asked for is refused, so none is ignored,
//! even if it would apply to another format or mode.
//!
//! A value is secret if its name says so, or if the connector does; so is a password inside any value that is a URL or a
//! connection string. The coordinator shows options only as [`Settings::shown`], and errors only through [`Secrets`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use regex::Regex;
use url::{Position, Url};

use crate::data::parse_boolean;
use crate::error::{Error, Result, SqlState};
use crate::functions::interval::duration_us;

pub const MASK: &str = "********";
const SHORT_BYTES: usize = 4;

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let words = "password|secret|token|credential|authorization|user.info|jaas|key.pem|(api|access|account|sas).?key";
    Regex::new(&format!("(?i){words}")).expect("it is a pattern")
});

/// After a URL's user, or as a parameter of a URL or a connection string.
static INNER_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?:password|secret|token|key|sig|signature)";
    let forms = [
        r"://[^:/\s]*:(.+)@".to_owned(),
        format!(r"[?&][\w.-]*{name}=([^&]+)"),
        r"password\s*=\s*(?:'((?:[^'\\]|\\.)+)'|((?:[^\s\\]|\\.)+))".to_owned(),
    ];
    Regex::new(&format!("(?is){}", forms.join("|"))).expect("it is a pattern")
});

/// Whether an option may be given as `SECRET name`. The value of any other could show in rows, positions or files.
pub fn takes_secret(option: &str) -> bool {
    SECRET_NAME.is_match(option) || option == "url" || option.starts_with("header.") || option.ends_with("username")
}

pub struct Settings {
    connector: String,
    given: BTreeMap<String, String>,
    asked: Mutex<BTreeSet<String>>,
    declared_secret: Mutex<BTreeSet<String>>,
    secret_urls: Mutex<BTreeSet<String>>,
}

/// The texts that must not be shown, longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Settings {
    /// `given` lacks `connector`, and the options that the coordinator acts on.
    pub fn new(connector: &str, given: BTreeMap<String, String>) -> Self {
        let (asked, declared_secret, secret_urls) = Default::default();
        Self { connector: connector.into(), given, asked, declared_secret, secret_urls }
    }

    /// Nothing is ever shown of the values of these options.
    pub fn with_secrets<'a>(self, names: impl Iterator<Item = &'a String>) -> Self {
        self.declared_secret.lock().extend(names.cloned());
        self
    }

    pub fn connector(&self) -> &str {
        &self.connector
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.asked.lock().insert(name.into());
        self.given.get(name).map(String::as_str)
    }

    /// For a secret whose name does not give it away.
    pub fn secret(&self, name: &str) -> Option<&str> {
        self.declared_secret.lock().insert(name.into());
        self.text(name)
    }

    /// For an HTTP URL that may itself be what grants access. Only its scheme, host and port are shown.
    pub fn secret_url(&self, name: &str) -> Result<Url> {
        self.secret_urls.lock().insert(name.into());
        self.read(name, "Give an http or https URL.", http_url)?.ok_or_else(|| self.missing(name))
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name).ok_or_else(|| self.missing(name))
    }

    /// The options whose names begin with `prefix`, without it.
    pub fn prefixed(&self, prefix: &str) -> Vec<(&str, &str)> {
        let found = self.given.keys().filter_map(|name| Some((name.strip_prefix(prefix)?, self.text(name)?)));
        found.collect()
    }

    /// `hint` says what to give, if `read` makes nothing of the value.
    pub fn read<T>(&self, name: &str, hint: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        self.text(name).map(|text| read(text).ok_or_else(|| self.invalid(name, hint))).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.read(name, "It is true or false.", |text| parse_boolean(text).ok())
    }

    pub fn number<T>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + std::fmt::Display,
    {
        let hint = format!("Give a number from {} to {}.", range.start(), range.end());
        self.read(name, &hint, |text| text.trim().parse().ok().filter(|number| range.contains(number)))
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        let hint = "Give a length of time with its unit, such as '5 minutes'.";
        self.read(name, hint, |text| duration_us(text).map(|us| Duration::from_micros(us as u64)))
    }

    pub fn bytes(&self, name: &str) -> Result<Option<u64>> {
        self.read(name, "Give a size, such as '64 MB'.", |text| text.parse().ok().map(|it: bytesize::ByteSize| it.0))
    }

    /// One of some words, in any case.
    pub fn choice<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| format!("'{word}'")));
        let chosen =
            |text: &str| choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|it| it.1.clone());
        self.read(name, &format!("It is one of {}.", words.join(", ")), chosen)
    }

    pub fn missing(&self, name: &str) -> Error {
        let message = format!("connector \"{}\" needs the option \"{name}\"", self.connector);
        let error = Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        match self.unasked().into_iter().find(|given| strsim::damerau_levenshtein(given, name) <= 2) {
            Some(given) => error.with_hint(format!("Did you mean it by \"{given}\"?")),
            None => error,
        }
    }

    pub fn invalid(&self, name: &str, hint: impl Into<String>) -> Error {
        // In a URL that is not well formed, there is no telling where the password is.
        let is_url =
            |value: &String| name == "url" || (value.contains(':') && value.contains('@') && !value.contains(MASK));
        let value =
            self.shown().remove(name).map(|value| if is_url(&value) { MASK.into() } else { value }).unwrap_or_default();
        Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("invalid value for option \"{name}\": \"{value}\""))
            .with_hint(hint)
    }

    /// Runs a connector's factory, and refuses the options that it did not ask for.
    pub fn read_by<T>(&self, factory: impl FnOnce() -> Result<T>) -> Result<T> {
        let made = factory().map_err(|error| self.secrets().hide(error))?;
        let Some(name) = self.unasked().into_iter().next() else { return Ok(made) };
        let asked = self.asked.lock();
        let known = Vec::from_iter(asked.iter().map(String::as_str));
        let message = format!("unrecognized option \"{name}\" for connector \"{}\"", self.connector);
        let listed = if known.is_empty() { "no others".into() } else { known.join(", ") };
        Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
            .with_hint(format!("With the other options as they are, it takes: {listed}."))
            .suggesting(name, known))
    }

    /// The options, with their secrets masked.
    pub fn shown(&self) -> BTreeMap<String, String> {
        let masked = |(name, value): (&String, &String)| {
            if self.secret_urls.lock().contains(name) && !self.declared_secret.lock().contains(name) {
                return (name.clone(), http_url(value).map_or(MASK.into(), |url| masked_url(&url)));
            }
            let mut shown = value.clone();
            self.secret_parts(name, value).into_iter().rev().for_each(|part| shown.replace_range(part, MASK));
            (name.clone(), shown)
        };
        self.given.iter().map(masked).collect()
    }

    pub fn secrets(&self) -> Secrets {
        let mut texts = Vec::new();
        for (name, value) in &self.given {
            for written in
                self.secret_parts(name, value).into_iter().chain(inner_secrets(value)).map(|part| &value[part])
            {
                let decoded = percent_encoding::percent_decode_str(written).decode_utf8_lossy();
                texts.extend([written.to_owned(), decoded.into_owned()]);
            }
        }
        Secrets::default().and(Secrets(texts))
    }

    fn secret_parts(&self, name: &str, value: &str) -> Vec<std::ops::Range<usize>> {
        if SECRET_NAME.is_match(name) || self.declared_secret.lock().contains(name) {
            return Vec::from_iter((!value.is_empty()).then_some(0..value.len()));
        }
        inner_secrets(value).collect()
    }

    fn unasked(&self) -> Vec<&str> {
        let asked = self.asked.lock();
        self.given.keys().filter(|name| !asked.contains(*name)).map(String::as_str).collect()
    }
}

fn inner_secrets(value: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    INNER_SECRET.captures_iter(value).filter_map(|found| Some(found.iter().skip(1).flatten().next()?.range()))
}

fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn masked_url(url: &Url) -> String {
    let login = if url.authority().contains('@') { format!("{MASK}@") } else { String::new() };
    let rest = if &url[Position::BeforePath..] == "/" { "" } else { MASK };
    format!("{}://{login}{}/{rest}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort])
}

/// A short secret is masked only as a whole word, as masks inside other words would spell it out.
fn without(text: &str, secret: &str) -> String {
    let (mut hidden, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let is_in_word = text[..start].ends_with(char::is_alphabetic) || text[end..].starts_with(char::is_alphabetic);
        if secret.len() > SHORT_BYTES || !is_in_word {
            hidden.extend([&text[done..start], MASK]);
            done = end;
        }
    }
    hidden + &text[done..]
}

impl Secrets {
    pub fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self.0.sort_by_key(|text| std::cmp::Reverse(text.len()));
        self
    }

    pub fn hide(&self, error: Error) -> Error {
        error.rewritten(|text| self.0.iter().fold(text.to_owned(), |text, secret| without(&text, secret)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(given: &[(&str, &str)]) -> Settings {
        Settings::new("test", given.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect())
    }

    #[test]
    fn secrets_are_masked_wherever_they_are() {
        for (name, value, shown) in [
            ("sasl.password", "hunter2", "********"),
            ("url", "postgres://ann:hun@ter/2@db:5432/shop", "postgres://ann:********@db:5432/shop"),
            ("url", "postgres://db/shop?password=hunter2&user=ann", "postgres://db/shop?password=********&user=ann"),
            ("url", r"host=db password = 'hun ter\'2' user=ann", "host=db password = '********' user=ann"),
            ("url", "host=db password=hun&ter2 user=ann", "host=db password=******** user=ann"),
            ("url", "postgres://ann@db:5432/shop", "postgres://ann@db:5432/shop"),
            ("key", "id", "id"),
        ] {
            assert_eq!(settings(&[(name, value)]).shown()[name], shown);
        }
        let secrets = settings(&[("url", "http://ann:hunter%32@host")]).secrets();
        assert_eq!(secrets.hide(Error::internal("hunter2 hunter%32")).message, "internal error: ******** ********");
        let secrets = settings(&[("password", "e")]).secrets();
        assert_eq!(secrets.hide(Error::internal("e")).message, "internal error: ********");
    }

    #[test]
    fn a_secret_url_shows_only_where_it_leads() {
        for (url, shown) in [
            ("https://chat.example/services/T0/B0/x", "https://chat.example/********"),
            ("http://token@[::1]:81?code=x", "http://********@[::1]:81/********"),
            ("http://host", "http://host/"),
            ("chat.example/services/x", "********"),
        ] {
            let settings = settings(&[("url", url)]);
            _ = settings.secret_url("url");
            assert_eq!(settings.shown()["url"], shown);
        }
    }

    #[test]
    fn an_option_that_is_not_asked_for_is_refused() {
        let settings = settings(&[("topic", "a"), ("formt", "json")]);
        let error = settings.read_by(|| Ok((settings.text("topic"), settings.text("format")))).unwrap_err();
        assert_eq!(error.message, "unrecognized option \"formt\" for connector \"test\"");
        assert_eq!(error.hint.as_deref(), Some("Did you mean \"format\"?"));
    }
}
