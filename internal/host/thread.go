package host

import (
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
)

func current() (netns.NsHandle, error) {
	ns, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return ns, fmt.Errorf("open the network namespace in /proc: %w", err)
	}
	return ns, nil
}

// Do runs fn on a thread in the namespace.
func (h *Host) Do(fn func() error) error { return within(h.ns, fn) }

func within(ns netns.NsHandle, fn func() error) error {
	runtime.LockOSThread()
	home, err := current()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() { _ = home.Close() }()
	// Entering takes CAP_SYS_ADMIN, even for the namespace that one is in.
	if home.Equal(ns) {
		defer runtime.UnlockOSThread()
		return fn()
	}
	if err := netns.Set(ns); err != nil {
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

// OfSocket returns the Host of a socket's namespace, whichever thread asks. Unlike
// Open it does not wait for the kernel's tables: call Wait before any other method.
func OfSocket(fd int) (h *Host, err error) {
	open := func() (err error) {
		h, err = find()
		return err
	}
	ns, err := unix.IoctlRetInt(fd, unix.SIOCGSKNS)
	if err == nil {
		defer unix.Close(ns)
		err = within(netns.NsHandle(ns), open)
		return h, err
	}
	// A process that may not ask for the namespace could not enter it either.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := CheckNamespace(fd); err != nil {
		return nil, err
	}
	return find()
}

// CheckNamespace returns EXDEV if a socket is of another network namespace than the
// calling thread.
func CheckNamespace(fd int) error {
	here, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(here)
	ours, _ := unix.GetsockoptUint64(here, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	theirs, _ := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if ours != theirs {
		return advice.Add(unix.EXDEV, "the socket is of another network namespace: use it from a thread in that one")
	}
	return nil
}
