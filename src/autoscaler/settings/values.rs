//! The types of the settings that are more than a number or a duration.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr, VariantNames};

use super::{Shape, Shaped};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumString, IntoStaticStr, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    Concurrency,
    Rps,
}

impl Shaped for Metric {
    const SHAPE: Shape = Shape::Choice(|| Self::VARIANTS.to_vec());
}

impl Metric {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumString, VariantNames)]
#[serde(rename_all = "kebab-case")]
pub enum Aggregation {
    #[strum(serialize = "linear", serialize = "")]
    Linear,
    #[strum(serialize = "weighted-exponential", serialize = "weightedExponential")]
    WeightedExponential,
}

impl Shaped for Aggregation {
    const SHAPE: Shape = Shape::LooseChoice(|| Self::VARIANTS.to_vec());
}

/// The values of `burstscale/policy`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, EnumIter, EnumString, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PolicyName {
    #[default]
    Kpa,
    Goal,
}

impl Shaped for PolicyName {
    const SHAPE: Shape = Shape::Choice(|| Self::VARIANTS.to_vec());
}

impl PolicyName {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Target burst capacity (TBC).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BurstCapacity {
    /// 0: the activator is in the path only around zero pods.
    Off,
    /// -1: the activator never leaves the path.
    Unlimited,
    /// The spare capacity, above 0, that the pods must have for the activator to leave the path.
    Spare(f64),
}

impl Shaped for BurstCapacity {
    const SHAPE: Shape = Shape::Number;
}

impl BurstCapacity {
    /// The number as it is written in a setting.
    pub fn value(self) -> f64 {
        match self {
            Self::Off => 0.0,
            Self::Unlimited => -1.0,
            Self::Spare(spare) => spare,
        }
    }
}

impl Serialize for BurstCapacity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.value())
    }
}

/// `burstscale/paused` or `burstscale/paused-pods`. While a revision is paused, its load does not change its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// The count stays what it is, also when somebody else changes it.
    Held,
    Pinned(u32),
}

/// A pause is shown under the name of the annotation that sets it.
impl Serialize for Pause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        match self {
            Self::Held => map.serialize_entry("paused", &true)?,
            Self::Pinned(pods) => map.serialize_entry("paused_pods", pods)?,
        }
        map.end()
    }
}
