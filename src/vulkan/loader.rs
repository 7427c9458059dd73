//! Loads the Vulkan library at run time, so that a program can start on a machine that has none.

use crate::error::{Error, Result};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The loader. It is never unloaded, since drivers' threads may run its code until the process ends.
pub fn entry() -> Result<&'static ash::Entry> {
    static ENTRY: OnceLock<ash::Entry> = OnceLock::new();
    if let Some(entry) = ENTRY.get() {
        return Ok(entry);
    }
    let sdk = std::env::var_os("VULKAN_SDK").map(PathBuf::from);
    let loaded = first_of(&candidates(std::env::consts::OS, sdk.as_deref()))?;
    Ok(ENTRY.get_or_init(|| loaded))
}

/// The libraries to try, in order. A bare name is looked up on the system's own search path.
fn candidates(os: &str, sdk: Option<&Path>) -> Vec<PathBuf> {
    match os {
        "windows" => vec!["vulkan-1.dll".into()],
        "android" => vec!["libvulkan.so".into()],
        "macos" | "ios" => {
            // The system searches none of these folders. A relative SDK path would load code from the working folder.
            let sdk = sdk.filter(|sdk| sdk.has_root()).map(|sdk| sdk.join("lib"));
            let own = ["", "@executable_path/../Frameworks"].map(PathBuf::from);
            let installed = ["/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"].map(PathBuf::from);
            let folders: Vec<_> = own.into_iter().chain(sdk).chain(installed).collect();
            let in_folders = |name| folders.iter().map(move |folder| folder.join(name));
            // MoltenVK can stand in for the loader, but then there are no layers and no other drivers.
            ["libvulkan.1.dylib", "libvulkan.dylib", "libMoltenVK.dylib"].into_iter().flat_map(in_folders).collect()
        }
        _ => vec!["libvulkan.so.1".into()],
    }
}

/// Loads the first candidate that works. The error prefers the reason why an existing file failed to load, such as a
/// library for another architecture.
fn first_of(candidates: &[PathBuf]) -> Result<ash::Entry> {
    let mut reason = None;
    for path in candidates {
        // SAFETY: these are the system's Vulkan libraries, whose initializers may run on any thread.
        match unsafe { ash::Entry::load_from(path) } {
            Ok(entry) => return Ok(entry),
            Err(error) if reason.is_none() || path.is_file() => reason = Some(format!("{}: {error}", path.display())),
            Err(_) => {}
        }
    }
    Err(Error::NoLoader { reason: reason.unwrap_or_default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macos_is_searched_for_a_loader_everywhere_and_only_then_for_moltenvk() {
        let paths = candidates("macos", Some(Path::new("/sdk/macOS")));
        let wanted = [
            "libvulkan.1.dylib",
            "/sdk/macOS/lib/libvulkan.1.dylib",
            "/opt/homebrew/lib/libvulkan.1.dylib",
            "/usr/local/lib/libvulkan.1.dylib",
            "libvulkan.dylib",
            "libMoltenVK.dylib",
            "@executable_path/../Frameworks/libMoltenVK.dylib",
            "/sdk/macOS/lib/libMoltenVK.dylib",
            "/opt/homebrew/lib/libMoltenVK.dylib",
        ];
        let positions = wanted.map(|wanted| paths.iter().position(|path| path == Path::new(wanted)).expect(wanted));
        assert!(positions.is_sorted(), "{paths:?}");
    }

    #[test]
    fn a_blank_or_relative_sdk_folder_is_not_searched() {
        for sdk in ["", ".", "sdk"] {
            assert_eq!(candidates("macos", Some(Path::new(sdk))), candidates("macos", None));
        }
    }

    #[test]
    fn the_search_passes_over_missing_and_broken_libraries_and_blames_the_broken_one() {
        let folder = tempfile::tempdir().unwrap();
        let mut paths = ["missing.dylib", "broken.dylib", "absent.dylib"].map(|name| folder.path().join(name)).to_vec();
        std::fs::write(&paths[1], "not a library").unwrap();
        let error = first_of(&paths).map(drop).unwrap_err();
        let text = error.to_string();
        assert!(matches!(error, Error::NoLoader { .. }) && text.contains("broken.dylib") && text.contains("install"));

        paths.extend(candidates(std::env::consts::OS, std::env::var_os("VULKAN_SDK").as_deref().map(Path::new)));
        // SAFETY: the entry is alive, and this call takes no argument.
        let version =
            unsafe { std::mem::ManuallyDrop::new(first_of(&paths).unwrap()).try_enumerate_instance_version() };
        assert!(version.unwrap() >= Some(ash::vk::API_VERSION_1_2));
    }
}
