//! The one client of Prometheus's query API, for signals and for `advise`.
//!
//! Whatever the client passes on of a server's words has had the request's credentials taken out.

use std::path::Path;
use std::time::Duration;

use http::header::{ACCEPT, LOCATION};
use http::{HeaderMap, Response, StatusCode};
use reqwest::Request;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::debug;
use url::Url;

use super::api::{self, Answer, Unreadable};
use crate::autoscaler::sample::{Failure, Reason};
use crate::config::PrometheusAccess;
use crate::net::errors::failure;
use crate::net::reloadable::File;
use crate::net::secrets::Secrets;
use crate::net::{body, client, tls};

const MAX_SECRET_KIB: u64 = 16;
/// How long one reading of a token or a password serves. Reading it costs as much as the rest of a query.
const SECRET_LIFETIME: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum QueryError {
    /// A file that the settings name is of no use, so nothing was sent.
    Files(Failure),
    /// No whole answer came.
    Transport(Failure),
    /// The status is not 200. `is_prometheus` says that the body is an error in Prometheus's format.
    Status { status: StatusCode, is_prometheus: bool, failure: Failure },
    /// The body of a 200 is not what was asked for.
    Body(Failure),
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        let (QueryError::Files(failure)
        | QueryError::Transport(failure)
        | QueryError::Status { failure, .. }
        | QueryError::Body(failure)) = error;
        failure
    }
}

pub struct QueryClient {
    /// What comes before `/api/v1/`.
    pub url: String,
    pub access: PrometheusAccess,
    http: reqwest::Client,
    /// When the token or the password was last read, and what it was. A server has only one of the two.
    secret: Mutex<Option<(Instant, String)>>,
}

impl QueryClient {
    /// The CA file is read here, and the other files as queries are made.
    pub async fn new(url: String, access: PrometheusAccess) -> Result<Self, Failure> {
        let builder = match &access.ca_file {
            Some(path) => {
                client::builder_trusting(read_file("ca-file", path, Reason::Tls, tls::read_roots).await?)
            }
            None => client::builder_for(&Url::parse(&url).map_err(|error| failure(&error))?),
        };
        let http = builder.map_err(|error| failure(&error))?.pool_max_idle_per_host(usize::MAX).build();
        Ok(Self { url, access, http: http.map_err(|error| failure(&error))?, secret: Mutex::default() })
    }

    /// Asks `/api/v1/{route}`, and parses an answer of at most `max_bytes`.
    pub async fn get<T>(
        &self,
        route: &str,
        params: &[(&str, &str)],
        max_bytes: u64,
        parse: fn(&[u8]) -> Result<Answer<T>, Unreadable>,
    ) -> Result<Answer<T>, QueryError> {
        let (request, secrets) = self.request(route, params).await.map_err(QueryError::Files)?;
        let response = self.http.execute(request).await;
        let response = response.map_err(|error| QueryError::Transport(failure(&error.without_url())))?;
        let (head, stream) = Response::<reqwest::Body>::from(response).into_parts();
        // The body is read whatever the status, since it says what is wrong with a query.
        let mut body = Vec::new();
        let read = body::stream(Response::new(stream), max_bytes, |chunk| {
            body.extend_from_slice(chunk);
            Ok(())
        });
        let read = read.await;
        if head.status != StatusCode::OK {
            return Err(status_error(head.status, &head.headers, &body, &secrets));
        }
        read.map_err(QueryError::Transport)?;
        let Answer { data, partial } = parse(&body)
            .map_err(|error| QueryError::Body(Failure::new(error.reason, secrets.redact(&error.detail))))?;
        Ok(Answer { data, partial: partial.map(|why| secrets.redact(&why)) })
    }

    async fn request(&self, route: &str, params: &[(&str, &str)]) -> Result<(Request, Secrets), Failure> {
        let (access, mut secrets) = (&self.access, Secrets::default());
        let url = Url::parse_with_params(&format!("{}/api/v1/{route}", self.url), params);
        let mut url = url.map_err(|error| failure(&error))?;
        // The URL is logged before the user's parameters are added.
        debug!(%url, "asking Prometheus");
        url.query_pairs_mut().extend_pairs(&access.params);
        access.params.iter().for_each(|(_, value)| secrets.add(value.as_bytes()));
        let mut request =
            self.http.get(url).header(ACCEPT, "application/json").headers(access.headers.clone());
        if let Some(path) = &access.token_file {
            let token = secret("token-file", path, "one word of printable ASCII", |c| c.is_ascii_graphic());
            request = request.bearer_auth(self.recent_or(token).await?);
        }
        if let Some(username) = &access.username {
            let password = match &access.password_file {
                Some(path) => Some(
                    self.recent_or(secret("password-file", path, "one line", |c| !c.is_control())).await?,
                ),
                None => None,
            };
            // A service that wants no password has its key in the name.
            secrets.add(password.as_ref().unwrap_or(username).as_bytes());
            request = request.basic_auth(username, password);
        }
        let request = request.build().map_err(|error| failure(&error.without_url()))?;
        let sensitive = request.headers().values().filter(|it| it.is_sensitive());
        sensitive.for_each(|value| secrets.add(value.as_bytes()));
        Ok((request, secrets))
    }

    async fn recent_or(
        &self,
        read: impl Future<Output = Result<String, Failure>>,
    ) -> Result<String, Failure> {
        let mut last = self.secret.lock().await;
        match &*last {
            Some((at, secret)) if at.elapsed() < SECRET_LIFETIME => Ok(secret.clone()),
            _ => Ok(last.insert((Instant::now(), read.await?)).1.clone()),
        }
    }
}

fn status_error(status: StatusCode, headers: &HeaderMap, body: &[u8], secrets: &Secrets) -> QueryError {
    let error_message = api::error_message(body);
    let is_prometheus = error_message.is_some();
    let (reason, words) = if status.is_redirection() {
        // The redirect's query may repeat ours, in any encoding.
        let target = headers.get(LOCATION).and_then(|it| it.to_str().ok()?.split('?').next());
        (Reason::Redirect, target.map(|target| format!(", to {target}")))
    } else {
        // Mimir says "no org id" in plain text.
        let first_line =
            || str::from_utf8(body).ok()?.trim().lines().next().filter(|it| !it.starts_with('<'));
        (Reason::Status, error_message.as_deref().or_else(first_line).map(|words| format!(": {words}")))
    };
    let failure =
        Failure::new(reason, format!("HTTP {status}{}", secrets.redact(&words.unwrap_or_default())));
    QueryError::Status { status, is_prometheus, failure }
}

/// Reads the file that the setting `key` names, off the runtime's threads.
async fn read_file<T: Send + 'static>(
    key: &str,
    path: &Path,
    reason: Reason,
    read: fn(&Path) -> anyhow::Result<T>,
) -> Result<T, Failure> {
    let path = path.to_owned();
    let contents = tokio::task::spawn_blocking(move || read(&path)).await.map_err(anyhow::Error::from);
    contents.flatten().map_err(|error| Failure::new(reason, format!("{key} {error:#}")))
}

/// A file's text, without the blanks around it. No failure shows what the file holds.
///
/// A token here is another service's, such as a JWT, so the length and format of our own tokens do not apply.
async fn secret(
    key: &str,
    path: &Path,
    expected: &str,
    is_allowed: fn(char) -> bool,
) -> Result<String, Failure> {
    let file = read_file(key, path, Reason::Unreachable, |path| File::read(path, MAX_SECRET_KIB)).await?;
    let text = str::from_utf8(file.bytes.trim_ascii()).ok();
    let unusable =
        || Failure::new(Reason::Unreachable, format!("{key} {}: expected {expected}", path.display()));
    text.filter(|text| !text.is_empty() && text.chars().all(is_allowed))
        .map(str::to_owned)
        .ok_or_else(unusable)
}
