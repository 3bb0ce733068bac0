//! The store of `state-dir`: a file for each revision.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::format::MAX_DOCUMENT_BYTES;
use super::{Store, StoredState};
use crate::autoscaler::time::Second;
use crate::revision::{Revision, RevisionId, Shard};

/// Begins the name of each file of ours. The directory may hold others.
const PREFIX: &str = "burstscale-state-";

pub struct Directory {
    pub path: PathBuf,
    /// Shards may share the directory.
    pub shard: Shard,
}

impl Directory {
    /// By a hash, since a revision's name can be longer than a file's.
    fn file_of(&self, id: &RevisionId) -> PathBuf {
        self.path.join(format!("{PREFIX}{:016x}.json", id.stable_hash()))
    }
}

impl Store for Directory {
    type Version = ();

    fn is_for(&self, _: &Revision) -> bool {
        true
    }

    fn writable_since(&self, _: &Revision) -> Option<Second> {
        Some(Second::default())
    }

    fn may_delete(&self, id: &RevisionId) -> bool {
        self.shard.has(id)
    }

    async fn read(&self, id: &RevisionId) -> Result<(Option<Vec<u8>>, ())> {
        let path = self.file_of(id);
        match read(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((None, ())),
            result => Ok((Some(result.with_context(|| path.display().to_string())?), ())),
        }
    }

    async fn write(&self, revision: &Revision, (): (), document: String) -> Result<()> {
        let path = self.file_of(&revision.id);
        let unfinished = path.with_extension(format!("{:x}.tmp", fastrand::u64(..)));
        let write = async {
            fs::create_dir_all(&self.path).await?;
            let mut file = File::create(&unfinished).await?;
            file.write_all(document.as_bytes()).await?;
            // Only a flush reports that the write failed, as on a full disk.
            file.flush().await?;
            file.sync_all().await?;
            fs::rename(&unfinished, &path).await
        };
        let result = write.await;
        if result.is_err() {
            let _ = fs::remove_file(&unfinished).await;
        }
        result.with_context(|| path.display().to_string())
    }

    async fn sweep(&self, is_abandoned: &(dyn Fn(Option<&RevisionId>, i64) -> bool + Sync)) -> Result<bool> {
        let mut entries = match fs::read_dir(&self.path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
            result => result?,
        };
        while let Some(entry) = entries.next_entry().await? {
            let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
            let Some(file) = entry.metadata().await.ok().filter(|file| is_ours && file.is_file()) else {
                continue;
            };
            let stored = StoredState::parse(&read(&entry.path()).await.unwrap_or_default()).ok();
            if is_abandoned(stored.as_ref().map(|stored| &stored.id), file.mtime()) {
                fs::remove_file(entry.path()).await?;
            }
        }
        Ok(true)
    }
}

/// A file past the limit is cut off, and so reads as damaged.
async fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut document = Vec::new();
    File::open(path).await?.take(MAX_DOCUMENT_BYTES).read_to_end(&mut document).await?;
    Ok(document)
}
