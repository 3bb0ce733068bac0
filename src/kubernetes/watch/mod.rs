//! Keeping a store equal to one kind of object in the cluster.
//!
//! Not kube's watcher, which starts a list over when one page is throttled, waits for a page without
//! end, and does not tell when a broken watch has been resumed.

mod set;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::core::{ListMeta, Request};
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::backoff::{self, status_of};
use super::cache::{Cache, Objects};
use super::objects::{Kind, Projection};
use super::store::{Key, Store};

pub use set::WatchSet;

/// A page's text is held whole, at about 10 KB a pod.
const PAGE_SIZE: u32 = 100;
/// How often a watch is renewed, in seconds.
const WATCH_SECONDS: u32 = 60;
/// The timeout of a list's page or of a whole watch. A busy API server may queue either for 15 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// How long a resumed watch is given to bring what was missed, or to say that it cannot.
const CATCH_UP_DELAY: Duration = Duration::from_secs(1);

/// Which objects of a kind are watched.
#[derive(Clone, Debug, Default)]
pub struct WatchScope {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

pub type StoreAccessor<T> = fn(&mut Objects) -> &mut Store<T>;

pub fn resource<T: Kind>() -> ApiResource {
    let (group, version) = T::API_VERSION.split_once('/').unwrap_or(("", T::API_VERSION));
    ApiResource {
        group: group.to_owned(),
        version: version.to_owned(),
        api_version: T::API_VERSION.to_owned(),
        kind: T::KIND.to_owned(),
        plural: T::PLURAL.to_owned(),
    }
}

/// Runs until it is dropped.
pub async fn follow<T: Kind>(
    client: kube::Client,
    scope: WatchScope,
    cache: Arc<Cache>,
    store_of: StoreAccessor<T>,
) {
    follow_as::<T, _>(client, resource::<T>(), scope, cache, store_of).await;
}

pub async fn follow_as<S: Projection, P: Fn(&mut Objects) -> &mut Store<S::Output>>(
    client: kube::Client,
    resource: ApiResource,
    scope: WatchScope,
    cache: Arc<Cache>,
    store_of: P,
) {
    let api = match &scope.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let (watch, mut backoff) =
        (Watch::<S, P> { api, scope, cache, store_of, shape: PhantomData }, backoff::new());
    let (namespace, mut cursor) = (watch.scope.namespace.as_deref(), Cursor::default());
    loop {
        let Err(error) =
            timeout(REQUEST_TIMEOUT, watch.advance(&mut cursor)).await.context("no answer").flatten()
        else {
            continue;
        };
        // Listing again would add the most load just when the API server can take the least.
        if status_of(&error).is_some_and(|status| !matches!(status.code, 429 | 502 | 503))
            || matches!(error.downcast_ref(), Some(kube::Error::SerdeError(_)))
        {
            cursor = Cursor::default();
        }
        watch.change(|store| store.set_problem(namespace, Some(describe(&resource, &error, namespace))));
        backoff::wait_after(&error, &mut backoff).await;
    }
}

/// Lists a kind that cannot be watched. The metrics API has no pages either.
pub async fn list<T: Kind>(client: kube::Client, namespace: &str) -> Result<BTreeMap<Key, Arc<T>>> {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource::<T>());
    let page: ListPage<T> =
        client.request(Request::new(api.resource_url()).list(&ListParams::default())?).await?;
    Ok(page.items.into_iter().flatten().filter_map(|item| item.0).collect())
}

/// Where a list or a watch goes on from.
enum Cursor<T> {
    /// The objects are swapped in only when they are all there, so that a relist never empties the store.
    Listing {
        listed: BTreeMap<Key, Arc<T>>,
        next_page: Option<String>,
    },
    Watching {
        version: String,
    },
}

impl<T> Default for Cursor<T> {
    fn default() -> Self {
        Self::Listing { listed: BTreeMap::new(), next_page: None }
    }
}

#[derive(Deserialize)]
#[serde(bound = "")]
struct ListPage<T: Projection> {
    metadata: ListMeta,
    items: Option<Vec<Item<T>>>,
}

/// A listed object, which is slimmed as it is read: an object's tree of JSON is many times the size of its text.
#[derive(Deserialize)]
#[serde(from = "DynamicObject", bound = "")]
struct Item<T: Projection>(Option<(Key, Arc<T::Output>)>);

impl<T: Projection> From<DynamicObject> for Item<T> {
    fn from(object: DynamicObject) -> Self {
        Self(key(&object).zip(T::project(object).map(Arc::new)))
    }
}

struct Watch<T, P> {
    api: Api<DynamicObject>,
    scope: WatchScope,
    cache: Arc<Cache>,
    store_of: P,
    shape: PhantomData<fn() -> T>,
}

impl<T: Projection, P: Fn(&mut Objects) -> &mut Store<T::Output>> Watch<T, P> {
    fn change(&self, change: impl FnOnce(&mut Store<T::Output>)) {
        self.cache.change(|objects| change((self.store_of)(objects)));
    }

    /// Moves the cursor on by one request: a page of the list, or a watch.
    async fn advance(&self, cursor: &mut Cursor<T::Output>) -> Result<()> {
        let (listed, next_page) = match cursor {
            Cursor::Watching { version } => return self.watch(version).await,
            Cursor::Listing { listed, next_page } => (listed, next_page),
        };
        let ListPage { metadata, items } = self.page(next_page.clone()).await?;
        listed.extend(items.into_iter().flatten().filter_map(|item| item.0));
        // With a selector, a page may be empty and yet not be the last.
        *next_page = metadata.continue_.filter(|token| !token.is_empty());
        if next_page.is_none() {
            let listed = std::mem::take(listed);
            let version = metadata.resource_version.context("a list has no resourceVersion")?;
            self.change(|store| store.replace(self.scope.namespace.as_deref(), listed));
            *cursor = Cursor::Watching { version };
        }
        Ok(())
    }

    async fn page(&self, continue_token: Option<String>) -> Result<ListPage<T>> {
        let WatchScope { labels: label_selector, fields: field_selector, .. } = self.scope.clone();
        let params = ListParams { label_selector, field_selector, continue_token, ..ListParams::default() };
        let request = Request::new(self.api.resource_url()).list(&params.limit(PAGE_SIZE))?;
        Ok(self.api.clone().into_client().request(request).await?)
    }

    async fn watch(&self, version: &mut String) -> Result<()> {
        let WatchScope { labels: label_selector, fields: field_selector, namespace } = self.scope.clone();
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        let mut events = pin!(self.api.watch(&params.timeout(WATCH_SECONDS), version).await?);
        let (mut catching_up, mut has_caught_up) = (pin!(sleep(CATCH_UP_DELAY)), false);
        loop {
            let event = tokio::select! {
                biased;
                event = events.next() => event.transpose()?,
                () = &mut catching_up, if !has_caught_up => {
                    has_caught_up = true;
                    self.change(|store| store.set_problem(namespace.as_deref(), None));
                    continue;
                }
            };
            let (object, exists) = match event {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, true),
                Some(WatchEvent::Deleted(object)) => (object, false),
                Some(WatchEvent::Bookmark(bookmark)) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
                None => break,
            };
            version.clone_from(object.metadata.resource_version.as_ref().context("no resourceVersion")?);
            if let Some(key) = key(&object) {
                let slim = exists.then(|| T::project(object)).flatten();
                self.change(|store| store.set(key, slim.map(Arc::new)));
            }
        }
        ensure!(has_caught_up, "the watch ended at once");
        Ok(())
    }
}

pub fn key(object: &DynamicObject) -> Option<Key> {
    Key::new(object.metadata.namespace.as_deref()?, object.metadata.name.as_deref()?).ok()
}

fn describe(resource: &ApiResource, error: &anyhow::Error, namespace: Option<&str>) -> String {
    let name = format!("{}.{}", resource.plural, resource.group);
    let name = name.trim_end_matches('.');
    let scope = namespace.map_or_else(|| "all namespaces".to_owned(), |it| format!("the namespace {it}"));
    let Some(status) = status_of(error) else {
        return format!("cannot watch {name}: {}", error.root_cause());
    };
    match status.code {
        403 => format!("missing rights: list and watch on {name} in {scope} ({})", status.message),
        404 => format!("the cluster has no {name} in {}: is its CRD installed?", resource.api_version),
        code => format!("cannot watch {name}: {} (HTTP {code})", status.message),
    }
}
