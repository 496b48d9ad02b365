//! What identifies a resource, and the events that can belong to one run.

use runlog_core::event::{Event, Resource};

use super::environment;

/// A resource in a destination and an environment. Events may leave any part out.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceKey {
    pub destination: Option<String>,
    pub kind: Option<String>,
    pub id: Option<String>,
    /// `None` is production.
    pub environment: Option<String>,
}

/// A [`ResourceKey`] that borrows its text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ResourceRef<'a> {
    pub destination: Option<&'a str>,
    pub kind: Option<&'a str>,
    pub id: Option<&'a str>,
    pub environment: Option<&'a str>,
}

impl ResourceKey {
    /// The resource in production.
    pub fn new(resource: &Resource, destination: Option<&str>) -> Self {
        ResourceRef { destination, kind: Some(&resource.kind), id: Some(&resource.id), environment: None }.into()
    }

    /// The same resource in the environment that someone has named.
    #[must_use]
    pub fn in_environment(self, name: Option<&str>) -> Self {
        Self { environment: name.and_then(environment::named), ..self }
    }

    /// The same resource in the environment that an event's attributes name.
    #[must_use]
    pub fn in_environment_of(self, attributes: &str) -> Self {
        self.in_environment(environment::in_attributes(attributes).as_deref())
    }

    pub(crate) fn in_production(&self) -> Self {
        Self { environment: None, ..self.clone() }
    }

    /// Gives an event this key's destination and environment.
    pub(crate) fn place(&self, event: Event) -> Event {
        let event = event.maybe(Event::destination_id, self.destination.as_deref());
        event.maybe(|event, name| event.attribute(environment::KEY, name), self.environment.as_deref())
    }

    /// Where the resource is, such as " in acme (staging)". Empty for production with no destination.
    pub fn whereabouts(&self) -> String {
        match (&self.destination, &self.environment) {
            (Some(destination), Some(environment)) => format!(" in {destination} ({environment})"),
            (Some(place), None) | (None, Some(place)) => format!(" in {place}"),
            (None, None) => String::new(),
        }
    }

    /// The resource without its destination. `None` unless the key has both a type and an id.
    pub fn resource(&self) -> Option<Resource> {
        Some(Resource::new(self.kind.as_ref()?, self.id.as_ref()?))
    }

    /// Another resource in the same destination and environment.
    pub(crate) fn neighbour(&self, kind: &str, id: &str) -> Self {
        ResourceRef { kind: Some(kind), id: Some(id), ..self.borrowed() }.into()
    }

    /// The same resource with no destination.
    pub(crate) fn everywhere(&self) -> Self {
        Self { destination: None, ..self.clone() }
    }

    pub(crate) fn borrowed(&self) -> ResourceRef<'_> {
        ResourceRef {
            destination: self.destination.as_deref(),
            kind: self.kind.as_deref(),
            id: self.id.as_deref(),
            environment: self.environment.as_deref(),
        }
    }
}

impl From<ResourceRef<'_>> for ResourceKey {
    fn from(ResourceRef { destination, kind, id, environment }: ResourceRef<'_>) -> Self {
        let [destination, kind, id, environment] =
            [destination, kind, id, environment].map(|part| part.map(str::to_owned));
        Self { destination, kind, id, environment }
    }
}

/// Lets a map of keys be searched without copying the text. Both types hash alike.
impl hashbrown::Equivalent<ResourceKey> for ResourceRef<'_> {
    fn equivalent(&self, key: &ResourceKey) -> bool {
        *self == key.borrowed()
    }
}

/// Identifies the events that can affect each other's runs: those with one run id in one destination, or those of one
/// resource that have no run id. A group spans environments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EventGroup<'a> {
    /// With a run id, only the destination is set.
    pub resource: ResourceRef<'a>,
    pub run_id: Option<&'a str>,
}

impl<'a> EventGroup<'a> {
    pub(crate) fn of(resource: ResourceRef<'a>, run_id: Option<&'a str>) -> Self {
        let destination_only = ResourceRef { destination: resource.destination, ..ResourceRef::default() };
        let resource = if run_id.is_some() { destination_only } else { ResourceRef { environment: None, ..resource } };
        Self { resource, run_id }
    }
}

/// Overwrites `bytes` with a map key for this resource and run id. The key does not borrow from the events.
pub(crate) fn write_key(bytes: &mut Vec<u8>, resource: ResourceRef<'_>, run_id: Option<&str>) {
    bytes.clear();
    for part in [run_id, resource.destination, resource.kind, resource.id, resource.environment] {
        bytes.extend_from_slice(part.unwrap_or("").as_bytes());
        // Neither byte occurs in UTF-8, so the parts cannot run together.
        bytes.push(if part.is_some() { 0xff } else { 0xfe });
    }
}
