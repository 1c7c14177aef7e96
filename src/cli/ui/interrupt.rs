//! Ctrl-C at a prompt would leave the terminal without its cursor or its echo, so we put both back.

use std::sync::OnceLock;

static SETTINGS: OnceLock<libc::termios> = OnceLock::new();

pub struct Guard;

extern "C" fn restore_and_exit(_: libc::c_int) {
    const SHOW_CURSOR: &[u8] = b"\x1b[?25h\n";
    // SAFETY: these three calls are async-signal-safe, and the pointers are to static data.
    unsafe {
        SETTINGS
            .get()
            .inspect(|settings| _ = libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, *settings));
        libc::write(
            libc::STDERR_FILENO,
            SHOW_CURSOR.as_ptr().cast(),
            SHOW_CURSOR.len(),
        );
        libc::_exit(130);
    }
}

impl Guard {
    pub fn install() -> Self {
        // SAFETY: `termios` is plain data that `tcgetattr` fills in, and the handler is signal-safe.
        unsafe {
            let mut settings = std::mem::zeroed();
            if libc::tcgetattr(libc::STDIN_FILENO, &mut settings) == 0 {
                SETTINGS.get_or_init(|| settings);
            }
            libc::signal(
                libc::SIGINT,
                restore_and_exit as *const () as libc::sighandler_t,
            );
        }
        Self
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // SAFETY: restoring the default disposition has no preconditions.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    }
}
