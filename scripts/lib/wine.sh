# shellcheck shell=bash
# Runs Windows programs under Wine, which hands their Vulkan calls to this machine's loader and driver.

# shellcheck source=scripts/lib/toolchain.sh
. "${BASH_SOURCE[0]%/*}/toolchain.sh"

install_wine() {
  if ! { have wine && have x86_64-w64-mingw32-gcc && have Xvfb; }; then
    apt_install wine wine64 gcc-mingw-w64-x86-64-win32 xvfb || return
  fi
  # Debian packs the preloader apart. Without it, one process in a few thousand fails to start, as it finds one of
  # Windows's fixed addresses taken.
  if [[ -e /usr/lib/wine/wine64 ]] && ! exists /usr/lib/wine/wine64-preloader; then
    apt_install wine64-preloader || say "without its preloader, Wine now and then fails to start a process"
  fi
}

make_wine_prefix() {
  local library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
  wineboot --init && wineserver --wait || return
  # Rust's standard library takes its random numbers from a library that came with Wine 8.15.
  [[ -e $library ]] || x86_64-w64-mingw32-gcc -shared -o "$library" -x c - -ladvapi32 <<'END' || return
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
END
  touch "$WINEPREFIX/done"
}

# Lets `wine` run until the calling subshell ends.
start_wine() {
  local display
  # Wine must not offer to download .NET, add menu entries, or wait in a debugger after a crash.
  export WINEPREFIX=$cache/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
  [[ -e $WINEPREFIX/done ]] || DISPLAY='' installer make_wine_prefix || return
  # Its Vulkan is a part of its display driver.
  read -r display < <(exec Xvfb -displayfd 1 -nolisten tcp 2>/dev/null) || return
  # shellcheck disable=SC2064 # The server's id is wanted as it is now.
  trap "wineserver --kill; kill $!" EXIT
  export DISPLAY=:$display
  # The first program that needs the display starts Wine's desktop, which inherits its output. If that were a test's
  # child, the test would wait for the pipe to close. So a program that stays open starts the desktop.
  wine notepad &>/dev/null &
}

# validated COMMAND...: runs it under the validation layer, and fails on any message. Wine offers its programs no
# layers, so the loader beneath it is told to load this one, and all processes write to one pipe.
validated() {
  local log status=0
  # The layer's line about its file is written for each instance.
  { log=$(log_validation "$@" 4>&1 >&3); } 3> >(sed -u '/Logging validation error to/d') || status=$?
  [[ $log == *'Validation Layer Active'* ]] || die "the validation layer did not load"
  ! grep -A 4 -E 'Validation (Error|Warning|Performance)' <<<"$log" >&2 || die "the validation layer had complaints"
  return "$status"
}

log_validation() {
  export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_KHRONOS_VALIDATION_LOG_FILENAME=/proc/$BASHPID/fd/4
  export VK_KHRONOS_VALIDATION_REPORT_FLAGS=error,warn,perf,info VK_KHRONOS_VALIDATION_VALIDATE_SYNC=true
  export VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=true
  # By default the log stops once a program has a messenger of its own.
  export VK_KHRONOS_VALIDATION_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG
  # Wine's server outlives the command, and would keep the pipe open.
  ("$@" 4>&-)
}
