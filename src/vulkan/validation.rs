//! Passes the validation layer's messages to the program.

use ash::vk::{self, DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, sync::Arc};

/// A warning or an error from the [validation layer](crate::DeviceBuilder::validation). It displays as its text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValidationMessage {
    /// The name of the rule, such as `SYNC-HAZARD-READ-AFTER-WRITE`. It may be empty.
    pub id: String,
    /// Whether it is an error, rather than a warning.
    pub is_error: bool,
    /// The layer's explanation.
    pub text: String,
}

impl fmt::Display for ValidationMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub type MessageHandler = Arc<dyn Fn(&ValidationMessage) + Send + Sync>;

/// The messenger must be destroyed before `handler` moves or is dropped.
pub fn messenger_info(handler: &MessageHandler) -> vk::DebugUtilsMessengerCreateInfoEXT<'static> {
    vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(Kind::VALIDATION | Kind::PERFORMANCE)
        .pfn_user_callback(Some(forward))
        .user_data(std::ptr::from_ref(handler).cast_mut().cast())
}

unsafe extern "system" fn forward(
    severity: Severity,
    _: Kind,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    handler: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, and the pointer that `messenger_info` gave it.
    let (id, text, handler) =
        unsafe { ((*data).message_id_name_as_c_str(), (*data).message_as_c_str(), &*handler.cast::<MessageHandler>()) };
    let message =
        ValidationMessage { id: super::text(id), is_error: severity == Severity::ERROR, text: super::text(text) };
    // A panic must not unwind into the layer. The panic hook has reported it by now.
    _ = catch_unwind(AssertUnwindSafe(|| handler(&message)));
    vk::FALSE
}
