//! A key of the config. A section lists its keys once, for its reader and for `burstscale schema`.

use std::sync::Arc;
use std::time::Duration;

use super::Rule;

/// The form of a key's value. It covers all that the key's rule allows, and may cover more.
#[derive(Clone, Copy)]
pub enum Shape {
    /// Any single value, which is read as text.
    Text,
    /// A string, where a number would not arrive as it was written.
    Quoted,
    Boolean,
    Whole,
    Number,
    /// A number, or one with `%` after it.
    Share,
    Duration,
    Choice(fn() -> Vec<&'static str>),
    /// A choice in which case and separators do not count.
    LooseChoice(fn() -> Vec<&'static str>),
    List(&'static Shape),
    /// Any names, each with a value of this shape.
    Map(&'static Shape),
    /// The keys of all these groups, and no other.
    Section(&'static [&'static [Key]]),
    /// Two shapes that are told apart by their types, such as a list and a lone value.
    Either(&'static Shape, &'static Shape),
    ClusterKeys,
    Annotations,
}

impl Shape {
    /// A list of text, or one item alone.
    pub const TEXTS: Self = Self::Either(&Self::Text, &Self::List(&Self::Text));
}

/// A type that a [`Rule`] gives, with the form in which it is written.
pub trait Shaped {
    const SHAPE: Shape = Shape::Text;
}

impl Shaped for String {}
impl Shaped for Arc<str> {}

macro_rules! shaped {
    ($($type:ty => $shape:ident),*) => {
        $(impl Shaped for $type {
            const SHAPE: Shape = Shape::$shape;
        })*
    };
}

shaped!(bool => Boolean, u16 => Whole, u32 => Whole, Option<u32> => Whole, i32 => Whole, f64 => Number, Duration => Duration);

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    /// What the key means, in whole sentences.
    pub about: &'static str,
    /// What the key's rule allows, in words that follow "expected".
    pub allowed: Option<&'static str>,
    /// The default as a user would write it.
    pub default: Option<&'static str>,
    pub is_required: bool,
}

impl Key {
    /// A key with one value, which `rule` reads.
    pub const fn new<T: Shaped>(name: &'static str, rule: Rule<T>, about: &'static str) -> Self {
        Self { allowed: Some(rule.allowed), ..Self::shaped(name, T::SHAPE, about) }
    }

    /// A key with one value or a list of them, each of which `rule` reads.
    pub const fn list<T>(name: &'static str, rule: Rule<T>, about: &'static str) -> Self {
        Self { allowed: Some(rule.allowed), ..Self::shaped(name, Shape::TEXTS, about) }
    }

    pub const fn shaped(name: &'static str, shape: Shape, about: &'static str) -> Self {
        Self { name, shape, about, allowed: None, default: None, is_required: false }
    }

    pub const fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn names(keys: &[Self]) -> Vec<&'static str> {
        keys.iter().map(|key| key.name).collect()
    }
}
