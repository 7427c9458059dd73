//! The platform's folders for a user's settings and caches.

use std::env;
use std::path::PathBuf;

pub fn config_folder() -> Option<PathBuf> {
    folder(("XDG_CONFIG_HOME", ".config"), "Library/Application Support", "APPDATA")
}

pub fn cache_folder() -> Option<PathBuf> {
    folder(("XDG_CACHE_HOME", ".cache"), "Library/Caches", "LOCALAPPDATA")
}

fn folder((xdg, xdg_default): (&str, &str), apple: &str, windows: &str) -> Option<PathBuf> {
    // A relative path would follow the working folder, so XDG says to ignore one.
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let in_home = |path| env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(path));
    let base = if cfg!(test) {
        None
    } else if cfg!(windows) {
        variable(windows)
    } else if cfg!(target_vendor = "apple") {
        in_home(apple)
    } else {
        variable(xdg).or_else(|| in_home(xdg_default))
    };
    Some(base?.join("lapilli"))
}
