//! What identifies a resource, and the events that can belong to one run.

use runlog_core::event::Resource;

/// A resource in a destination. Events may leave any part out.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceKey {
    pub destination: Option<String>,
    pub kind: Option<String>,
    pub id: Option<String>,
}

/// A [`ResourceKey`] that borrows its text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ResourceRef<'a> {
    pub destination: Option<&'a str>,
    pub kind: Option<&'a str>,
    pub id: Option<&'a str>,
}

impl ResourceKey {
    pub fn new(resource: &Resource, destination: Option<&str>) -> Self {
        ResourceRef { destination, kind: Some(&resource.kind), id: Some(&resource.id) }.into()
    }

    /// The resource without its destination. `None` unless the key has both a type and an id.
    pub(crate) fn resource(&self) -> Option<Resource> {
        Some(Resource::new(self.kind.as_ref()?, self.id.as_ref()?))
    }

    /// Another resource in the same destination.
    pub(crate) fn in_same_destination(&self, kind: &str, id: &str) -> Self {
        ResourceRef { destination: self.destination.as_deref(), kind: Some(kind), id: Some(id) }.into()
    }

    /// The same resource with no destination.
    pub(crate) fn everywhere(&self) -> Self {
        Self { destination: None, ..self.clone() }
    }

    pub(crate) fn borrowed(&self) -> ResourceRef<'_> {
        ResourceRef { destination: self.destination.as_deref(), kind: self.kind.as_deref(), id: self.id.as_deref() }
    }
}

impl From<ResourceRef<'_>> for ResourceKey {
    fn from(ResourceRef { destination, kind, id }: ResourceRef<'_>) -> Self {
        Self { destination: destination.map(str::to_owned), kind: kind.map(str::to_owned), id: id.map(str::to_owned) }
    }
}

/// Lets a map of keys be searched without copying the text. Both types hash alike.
impl hashbrown::Equivalent<ResourceKey> for ResourceRef<'_> {
    fn equivalent(&self, key: &ResourceKey) -> bool {
        *self == key.borrowed()
    }
}

/// Identifies the events that can affect each other's runs: those with one run id in one destination, or those of one
/// resource that have no run id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EventGroup<'a> {
    /// With a run id, only the destination is set.
    pub resource: ResourceRef<'a>,
    pub run_id: Option<&'a str>,
}

impl<'a> EventGroup<'a> {
    pub(crate) fn of(resource: ResourceRef<'a>, run_id: Option<&'a str>) -> Self {
        let destination_only = ResourceRef { destination: resource.destination, ..ResourceRef::default() };
        Self { resource: if run_id.is_some() { destination_only } else { resource }, run_id }
    }
}

/// Overwrites `bytes` with a map key for this resource and run id. The key does not borrow from the events.
pub(crate) fn write_key(bytes: &mut Vec<u8>, resource: ResourceRef<'_>, run_id: Option<&str>) {
    bytes.clear();
    for part in [run_id, resource.destination, resource.kind, resource.id] {
        bytes.extend_from_slice(part.unwrap_or("").as_bytes());
        // Neither byte occurs in UTF-8, so the parts cannot run together.
        bytes.push(if part.is_some() { 0xff } else { 0xfe });
    }
}
