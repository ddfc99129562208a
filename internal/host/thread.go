package host

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

func current() (netns.NsHandle, error) {
	ns, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return ns, fmt.Errorf("open the network namespace in /proc: %w", err)
	}
	return ns, nil
}

// Do runs fn on a thread in the namespace.
func (h *Host) Do(fn func() error) error {
	runtime.LockOSThread()
	home, err := current()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() { _ = home.Close() }()
	// Entering takes CAP_SYS_ADMIN, even for the namespace that one is in.
	if home.Equal(h.ns) {
		defer runtime.UnlockOSThread()
		return fn()
	}
	if err := netns.Set(h.ns); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter the endpoint's network namespace: %w", err)
	}
	defer func() {
		// A thread that cannot return stays locked, and ends with its goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return fn()
}

// Go is Do in a new goroutine, for a caller that may not be able to wait. Each
// thread has capabilities of its own, and fn gets those of the calling one.
func (h *Host) Go(fn func() error) <-chan error {
	result, callers := make(chan error, 1), capabilities()
	h.Retain()
	go func() {
		defer h.Close()
		result <- h.Do(func() error {
			if capabilities() != callers {
				runtime.LockOSThread() // for good, so that the thread ends with this goroutine
				_ = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &callers[0])
			}
			return fn()
		})
	}()
	return result
}

func capabilities() (caps [2]unix.CapUserData) {
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]) // which cannot fail
	return caps
}

// Capable reports whether the calling thread has a capability, such as unix.CAP_IPC_LOCK.
func Capable(capability int) bool {
	return capabilities()[capability/32].Effective&(1<<(capability%32)) != 0
}
