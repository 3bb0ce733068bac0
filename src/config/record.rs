//! The `record:` section.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use strum::VariantNames;

use super::table::Table;
use crate::autoscaler::settings::{Key, Rule, Shape, Shaped};

pub const KEYS: &[Key] = &[
    Key::shaped("path", Shape::Text, "A file in a directory that exists, or a pipe."),
    Key { allowed: Some(SIZE.allowed), ..Key::shaped("max-file-size", Shape::Text, "The size of one file.") }
        .default("64MiB"),
    Key::new("max-files", FILES, "The most files, counting the one that is being written.").default("4"),
    Key::new("packing", PACKING, "What becomes of older parts.").default("rounded"),
];

const SIZE: Rule<u64> = Rule {
    allowed: "a size of at least 4KiB, such as 64MiB or 1GB",
    parse: |text| text.parse().ok().map(|size: ByteSize| size.as_u64()).filter(|&bytes| bytes >= 4 << 10),
};

const FILES: Rule<u32> = Rule {
    allowed: "a whole number from 2 to 1000",
    parse: |text| text.parse().ok().filter(|n| (2..=1000).contains(n)),
};

const PACKING: Rule<Packing> = Rule { allowed: "rounded, exact or none", parse: |text| text.parse().ok() };

/// What becomes of older lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Packing {
    None,
    Exact,
    /// As `Exact`, until a day does not fit.
    Rounded,
}

impl Shaped for Packing {
    const SHAPE: Shape = Shape::Choice(|| Self::VARIANTS.to_vec());
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordConfig {
    pub path: PathBuf,
    /// The largest size of one file, in bytes.
    pub max_file_size: u64,
    /// The most files, counting the one that is being written.
    pub max_files: u32,
    pub packing: Packing,
}

impl RecordConfig {
    /// The most bytes in all files together.
    pub fn total_size(&self) -> u64 {
        self.max_file_size.saturating_mul(self.max_files.into())
    }

    /// The most bytes in a file of JSON Lines. A larger one would take room from the packed ones, and a smaller
    /// one would repeat every revision's name and settings more often.
    pub fn plain_size(&self) -> u64 {
        match self.packing {
            Packing::None => self.max_file_size,
            Packing::Exact | Packing::Rounded => self.max_file_size.min(self.total_size() / 16),
        }
    }

    /// The size in bytes up to which packed parts are joined, and so how much is dropped at a time.
    pub fn packed_size(&self) -> u64 {
        self.max_file_size.min(self.total_size() / 64)
    }
}

pub fn read(mut table: Table) -> Result<Option<RecordConfig>> {
    let path = table.text("path")?.filter(|path| !path.is_empty());
    let (size, files) = (table.get("max-file-size", SIZE)?, table.get("max-files", FILES)?);
    let packing = table.get("packing", PACKING)?;
    ensure!(
        path.is_some() || (size, files, packing) == (None, None, None),
        "path: missing, so there is nowhere to record"
    );
    Ok(path.map(|path| RecordConfig {
        path: path.into(),
        max_file_size: size.unwrap_or(64 << 20),
        max_files: files.unwrap_or(4),
        packing: packing.unwrap_or(Packing::Rounded),
    }))
}
