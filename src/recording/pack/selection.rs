//! Which lines a reader may pass over unparsed. A packed line is judged by its name and its shape, so it is not even
//! put together.

use memchr::memmem::Finder;

use super::block;

#[derive(Default)]
pub struct Selection {
    /// A text that a wanted line has, outside its revision's name and its numbers.
    text: Option<Finder<'static>>,
    /// The one revision that is wanted, as a block names it. Lines of no revision are wanted too.
    name: Option<Vec<u8>>,
}

impl Selection {
    /// Says whether that is a change.
    pub(super) fn set_text(&mut self, text: Option<&'static str>) -> bool {
        let is_new = self.text.as_ref().map(Finder::needle) != text.map(str::as_bytes);
        if is_new {
            self.text = text.map(Finder::new);
        }
        is_new
    }

    pub(super) fn set_revision_of(&mut self, line: &[u8]) {
        self.name = block::name_in(line).map(<[u8]>::to_vec);
    }

    pub(super) fn wants_shape(&self, shape: &[u8]) -> bool {
        self.text.as_ref().is_none_or(|text| text.find(shape).is_some())
    }

    pub(super) fn wants_name(&self, name: &[u8]) -> bool {
        // With an escape, it may be another spelling of the wanted name.
        self.name.as_ref().is_none_or(|wanted| name == wanted || name.is_empty() || name.contains(&b'\\'))
    }

    pub(super) fn wants_line(&self, line: &[u8]) -> bool {
        self.wants_shape(line)
            && (self.name.is_none() || block::name_in(line).is_none_or(|name| self.wants_name(name)))
    }
}
