//! The stored form of a revision's memory, which is the same in a file, a Lease and a recording.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::autoscaler::memory::Memory;
use crate::revision::RevisionId;

/// This goes up with each change to `Memory` that leaves the sample in tests/data/state unread or misread.
const FORMAT: u32 = 1;
/// The most bytes of a document. The policy's own limit keeps a real one under a quarter of this.
pub const MAX_DOCUMENT_BYTES: u64 = 64 << 10;
const MAX_UNPACKED_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredState {
    format: u32,
    #[serde(flatten)]
    pub id: RevisionId,
    /// In Unix seconds.
    saved_at: i64,
    /// JSON, gzipped and in base64. The checksum of gzip tells damage.
    memory: String,
}

impl StoredState {
    pub fn pack(id: &RevisionId, memory: &Memory) -> Result<Self> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&serde_json::to_vec(memory)?)?;
        let packed = BASE64_STANDARD.encode(packer.finish()?);
        Ok(Self { format: FORMAT, id: id.clone(), saved_at: memory.saved_at, memory: packed })
    }

    pub fn to_document(&self) -> Result<String> {
        let document = serde_json::to_string(self)? + "\n";
        ensure!(document.len() as u64 <= MAX_DOCUMENT_BYTES, "it is past the limit of 64 KiB");
        Ok(document)
    }

    pub fn parse(document: &[u8]) -> Result<Self> {
        /// All that documents of every format have in common.
        #[derive(Deserialize)]
        struct Numbered {
            format: u32,
        }
        check_format(serde_json::from_slice::<Numbered>(document).context("it is damaged")?.format)?;
        serde_json::from_slice(document).context("it is damaged")
    }

    pub fn unpack(&self) -> Result<Memory> {
        check_format(self.format)?;
        let unpack = || -> Result<Memory> {
            let (packed, mut json) = (BASE64_STANDARD.decode(&self.memory)?, Vec::new());
            GzDecoder::new(&packed[..]).take(MAX_UNPACKED_BYTES).read_to_end(&mut json)?;
            Ok(serde_json::from_slice(&json)?)
        };
        let mut memory = unpack().context("it is damaged")?;
        memory.saved_at = self.saved_at;
        Ok(memory)
    }
}

fn check_format(format: u32) -> Result<()> {
    ensure!(format == FORMAT, "it is in format {format}, and this release reads format {FORMAT}");
    Ok(())
}
