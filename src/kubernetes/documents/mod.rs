//! YAML documents as kubectl reads them. One that does not change is printed as it was written.

pub mod live;
pub mod tree;

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::config::{Dialect, unlist, yaml_documents_in};
use tree::{name, namespace};

pub struct Document<'a> {
    /// The text that holds `object` and nothing else. An item of a list has none.
    text: Option<&'a str>,
    /// Null for a document of comments alone.
    pub object: Value,
}

impl<'a> Document<'a> {
    /// Reads `files`, each a name and a text.
    pub fn read(files: &'a [(String, String)]) -> Result<Vec<Self>> {
        let mut documents = Vec::new();
        for (name, text) in files {
            documents.extend(Self::all_in(text).with_context(|| name.clone())?);
        }
        Ok(documents)
    }

    fn all_in(stream: &'a str) -> Result<Vec<Self>> {
        let (mut documents, mut line) = (Vec::new(), 1);
        for text in split(stream) {
            let place = || format!("in the document that starts at line {line}");
            let parsed: Vec<Value> = yaml_documents_in(Dialect::Kubectl, text).with_context(place)?;
            let is_single = matches!(&parsed[..], [only] if only.is_object() && !only["items"].is_array());
            if parsed.is_empty() && !text.trim().is_empty() {
                documents.push(Self { text: Some(text), object: Value::Null });
            }
            for object in parsed.into_iter().flat_map(unlist) {
                ensure!(object["kind"].is_string(), "{}: expected a Kubernetes object, with a kind", place());
                documents.push(Self { text: is_single.then_some(text), object });
            }
            line += text.matches('\n').count();
        }
        Ok(documents)
    }

    /// Appends to `out` what must be applied for the document's object to become `edited`.
    pub fn print_edited(&self, edited: Value, out: &mut String) -> Result<()> {
        live::steps(&self.object, edited).iter().try_for_each(|step| self.print(step, out))
    }

    /// Appends the document to `out`, with `object` in place of its own.
    pub fn print(&self, object: &Value, out: &mut String) -> Result<()> {
        let text = match self.text {
            Some(text) if *object == self.object => Cow::from(text),
            // The comments at the top name the source in Helm's output.
            text => {
                let is_comment = |line: &&str| line.starts_with('#') || line.trim().is_empty();
                let comments = text.unwrap_or_default().split_inclusive('\n').take_while(is_comment);
                let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
                let yaml = serde_saphyr::to_string_with_options(&Readable(object), options)?;
                (String::from_iter(comments) + &yaml).into()
            }
        };
        // Without a marker, kubectl would take a stream that starts with a brace for JSON throughout.
        out.push_str("---\n");
        for line in text.trim_start_matches(['\r', '\n']).lines() {
            out.extend([line, "\n"]);
        }
        Ok(())
    }
}

/// Prints the YAML that our annotations hold as a block, so that it can be read and edited.
struct Readable<'a>(&'a Value);

impl Serialize for Readable<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Entry<'a> {
            Block(serde_saphyr::LitStr<'a>),
            Other(Readable<'a>),
        }
        let Value::Object(entries) = self.0 else { return self.0.serialize(serializer) };
        let is_block = |text: &str| {
            text.starts_with("- ")
                && text.ends_with("}\n")
                && text.chars().all(|c| matches!(c, '\n' | ' '..='~'))
        };
        serializer.collect_map(entries.iter().map(|(key, value)| match value.as_str() {
            Some(text) if key.starts_with("burstscale/") && is_block(text) => {
                (key, Entry::Block(serde_saphyr::LitStr(text)))
            }
            _ => (key, Entry::Other(Readable(value))),
        }))
    }
}

/// The objects with their indexes. Of an object that comes twice, only the later one is what an apply leaves.
pub fn current<'a>(objects: &[&'a Value]) -> Vec<(usize, &'a Value)> {
    let id = |object: &'a Value| (&object["apiVersion"], &object["kind"], namespace(object), name(object));
    let all = || objects.iter().copied().enumerate();
    let last: HashMap<_, _> = all().map(|(index, object)| (id(object), index)).collect();
    all().filter(|(index, object)| last.get(&id(object)) == Some(index)).collect()
}

/// Cuts a stream at each `---`, which YAML allows at the start of a line for nothing else.
fn split(stream: &str) -> Vec<&str> {
    let (mut texts, mut start, mut end) = (Vec::new(), 0, 0);
    for line in stream.split_inclusive('\n') {
        if line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace)) {
            texts.push(&stream[start..end]);
            start = end + "---".len();
        }
        end += line.len();
    }
    texts.push(&stream[start..]);
    texts
}
