use windows_sys::{Win32::System::Console::SetConsoleCtrlHandler, core::BOOL};

/// Hears of Ctrl-C and Ctrl-Break before the process's own handlers do, until it is dropped.
pub struct Relay(());

impl Relay {
    pub fn start() -> Self {
        // SAFETY: the handler lives as long as the process.
        unsafe { SetConsoleCtrlHandler(Some(relay), true.into()) };
        Self(())
    }
}

/// Says that the event is not handled, so the next handler gets it too.
extern "system" fn relay(_event: u32) -> BOOL {
    crate::process::signals::arrived();
    false.into()
}

impl Drop for Relay {
    fn drop(&mut self) {
        // SAFETY: this removes the handler that `start` added.
        unsafe { SetConsoleCtrlHandler(Some(relay), false.into()) };
    }
}
