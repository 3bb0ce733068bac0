//! Keeping the requests of one host, service or path.

use anyhow::{Result, bail};
use memchr::memchr;

use super::{Entry, quoted};
use crate::analysis::trace::Format;

/// How many of a log's own names a message gives.
const EXAMPLES: usize = 5;
const FIELDS: [&str; 3] = ["host", "service", "path"];
const SERVICE: usize = 1;

/// A request must match one value of each list that has any.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub hosts: Vec<String>,
    pub services: Vec<String>,
    pub paths: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && !self.needs_names()
    }

    pub(super) fn needs_names(&self) -> bool {
        !self.hosts.is_empty() || !self.services.is_empty()
    }

    /// The lists in the order of `FIELDS`.
    fn lists(&self) -> [&[String]; 3] {
        [&self.hosts, &self.services, &self.paths]
    }
}

/// What a filter has met.
#[derive(Default)]
pub struct Matches {
    pub refused: u64,
    admitted: u64,
    fields: [Field; 3],
    file_has_requests: bool,
    /// These two buffers are reused from line to line.
    unescaped: Vec<u8>,
    revision: Vec<u8>,
}

#[derive(Default)]
struct Field {
    is_in_file: bool,
    matching: Examples,
    others: Examples,
}

#[derive(Default)]
struct Examples(Vec<Vec<u8>>);

impl Examples {
    fn add(&mut self, name: &[u8]) {
        if self.0.len() < EXAMPLES && !self.0.iter().any(|it| it == name) {
            self.0.push(name.to_vec());
        }
    }

    fn list(&self) -> String {
        Vec::from_iter(self.0.iter().map(|it| quoted(it))).join(", ")
    }
}

impl Matches {
    pub(super) fn begin_file(&mut self) {
        self.file_has_requests = false;
        self.fields.iter_mut().for_each(|it| it.is_in_file = false);
    }

    pub(super) fn admit(&mut self, entry: &Entry, filter: &Filter) -> bool {
        if filter.is_empty() {
            return true;
        }
        let mut target = entry.target;
        // JSON may write a slash as `\/`.
        if let Some(text) = target.filter(|text| memchr(b'\\', text).is_some()) {
            self.unescaped.clear();
            self.unescaped.extend(text.iter().filter(|&&byte| byte != b'\\'));
            target = Some(&self.unescaped);
        }
        let (url_host, path) = target.map(host_and_path).unzip();
        let mut values = [entry.host.or(url_host.flatten()), entry.service, path];
        let mut tests = [is_host, is_service, is_under];
        if let Some((namespace, name)) = entry.namespace.zip(entry.service) {
            self.revision.clear();
            self.revision.extend([namespace, b"/", name].into_iter().flatten());
            values[SERVICE] = Some(&self.revision);
            tests[SERVICE] = is_revision;
        }
        let mut is_admitted = true;
        for (index, wanted) in filter.lists().into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            let (field, test) = (&mut self.fields[index], tests[index]);
            is_admitted &= values[index].is_some_and(|value| {
                let matches = wanted.iter().any(|it| test(value, it.trim().as_bytes()));
                field.is_in_file = true;
                if matches { &mut field.matching } else { &mut field.others }.add(value);
                matches
            });
        }
        self.file_has_requests = true;
        *if is_admitted { &mut self.admitted } else { &mut self.refused } += 1;
        is_admitted
    }

    /// A file whose layout lacks a field would lose all of its requests unnoticed.
    pub(super) fn check_file(&self, filter: &Filter, format: Format) -> Result<()> {
        for ((name, wanted), field) in FIELDS.into_iter().zip(filter.lists()).zip(&self.fields) {
            if self.file_has_requests && !wanted.is_empty() && !field.is_in_file {
                let advice = match (format, name) {
                    (Format::Nginx, "host") => ", or add host=$host to nginx's log_format",
                    _ => "",
                };
                bail!("this log does not say which {name} a request was for; leave out --{name}{advice}");
            }
        }
        Ok(())
    }

    pub fn check(&self, filter: &Filter) -> Result<()> {
        let requests = self.refused;
        if self.admitted > 0 || requests == 0 {
            return Ok(());
        }
        for ((name, wanted), field) in FIELDS.into_iter().zip(filter.lists()).zip(&self.fields) {
            if !wanted.is_empty() && field.matching.0.is_empty() {
                let (wanted, some) = (wanted.join(" or "), field.others.list());
                bail!("--{name} {wanted} matches none of the {requests} requests, which have such as {some}");
            }
        }
        bail!("each filter matches some of the {requests} requests, but none matches them all")
    }

    pub fn doubt(&self) -> Option<String> {
        let services = &self.fields[SERVICE].matching;
        (services.0.len() > 1)
            .then(|| format!("--service matches several, which count as one: {}", services.list()))
    }
}

/// The host and the path, without its query, of a path, a URL, or a request line with either.
pub(super) fn host_and_path(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let after_method = memchr(b' ', target).filter(|&at| target[..at].iter().all(u8::is_ascii_uppercase));
    let target = &target[after_method.map_or(0, |at| at + 1)..];
    let target = &target[..memchr::memchr2(b' ', b'?', target).unwrap_or(target.len())];
    match memchr(b'/', target) {
        Some(at) if target[..at].ends_with(b":") && target[at..].starts_with(b"//") => {
            let rest = &target[at + 2..];
            let (host, path) = rest.split_at(memchr(b'/', rest).unwrap_or(rest.len()));
            (Some(host), path)
        }
        _ => (None, target),
    }
}

/// Matches a host in any letter case, and at any port unless one is asked for.
fn is_host(host: &[u8], wanted: &[u8]) -> bool {
    let parts = host.split_at_checked(wanted.len());
    parts.is_some_and(|(name, rest)| name.eq_ignore_ascii_case(wanted) && matches!(rest, [] | [b':', ..]))
}

/// Matches a service by whole words, since proxies wrap the name, as in `shop-cart-80` and
/// `outbound|80||cart.shop.svc`.
fn is_service(name: &[u8], wanted: &[u8]) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|it| !it.is_ascii_alphanumeric());
    (0..name.len()).any(|at| {
        is_edge(name[..at].last()) && name[at..].strip_prefix(wanted).is_some_and(|it| is_edge(it.first()))
    })
}

/// Matches `NAMESPACE/NAME`, or the whole name in any namespace.
fn is_revision(revision: &[u8], wanted: &[u8]) -> bool {
    matches!(revision.strip_suffix(wanted), Some([] | [.., b'/']))
}

/// `/api` takes `/api/cart`, and not `/apiary`.
fn is_under(path: &[u8], wanted: &[u8]) -> bool {
    let wanted = wanted.strip_suffix(b"/").unwrap_or(wanted);
    let path =
        if wanted.starts_with(b"/") || wanted.is_empty() { path } else { path.get(1..).unwrap_or_default() };
    matches!(path.strip_prefix(wanted), Some([] | [b'/', ..]))
}
