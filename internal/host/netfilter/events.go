//go:build linux

package netfilter

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// subscription is a netlink socket on which the kernel announces changes.
type subscription struct {
	file *os.File
	raw  syscall.RawConn
	// drain takes in the waiting events.
	drain func(fd uintptr)
}

// subscribe opens the subscriptions that are missing, and returns the error of
// that to nftables. It runs in the namespace.
func (w *Watcher) subscribe() (err error) {
	w.mu.Lock()
	nft, tc := w.nftEvents, w.tcEvents
	w.mu.Unlock()
	if tc == nil { // without it, tc is polled
		tc, _ = w.listen(unix.NETLINK_ROUTE, unix.RTNLGRP_TC, w.tcEvent)
	}
	if nft == nil {
		nft, err = w.listen(unix.NETLINK_NETFILTER, unix.NFNLGRP_NFTABLES, func([]byte) { w.nftablesChanged() })
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nftEvents, w.tcEvents = nft, tc
	return err
}

// listen has handle called, under w.mu, with the start of each event, or with
// nil where events were lost.
func (w *Watcher) listen(protocol, group int, handle func([]byte)) (*subscription, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	address := unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1 << (group - 1)}
	if err := unix.Bind(fd, &address); err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("subscribe", err)
	}
	s := &subscription{file: os.NewFile(uintptr(fd), "netlink")}
	s.raw, _ = s.file.SyscallConn()
	s.drain = func(fd uintptr) {
		for w.takeEvent(int(fd), handle) {
		}
	}
	go func() { _ = s.raw.Read(func(fd uintptr) bool { s.drain(fd); return false }) }()
	return s, nil
}

// takeEvent reports whether there may be another.
func (w *Watcher) takeEvent(fd int, handle func([]byte)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch n, err := unix.Read(fd, w.eventBuf[:]); {
	case err == nil:
		handle(w.eventBuf[:n])
	case errors.Is(err, unix.ENOBUFS):
		handle(nil)
	default:
		return false
	}
	return true
}

func (w *Watcher) tcEvent(event []byte) {
	const indexAt = unix.SizeofNlMsghdr + 4 // in struct tcmsg
	index := everyLink
	if len(event) >= indexAt+4 {
		index = int(int32(binary.NativeEndian.Uint32(event[indexAt:])))
	}
	w.tcChanged(index)
}

func (w *Watcher) subscriptions() [2]*subscription {
	w.mu.Lock()
	defer w.mu.Unlock()
	return [...]*subscription{w.nftEvents, w.tcEvents}
}

// Sync takes in every change that the kernel has announced so far. It never waits.
func (w *Watcher) Sync() {
	w.host.Sync() // for the routing rules
	for _, s := range w.subscriptions() {
		if s != nil {
			_ = s.raw.Control(s.drain)
		}
	}
}

func (w *Watcher) unsubscribe() {
	for _, s := range w.subscriptions() {
		if s != nil {
			_ = s.file.Close()
		}
	}
}
