package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A run's server and peer are copies of this program. Each ends with its input.
const (
	roleVar, roleFormat = "INTEROP_ROLE", "%d %t %q" // the program's index, whether it is the server, and the kind
	counterFD           = 3
)

// mapCounter returns the counter in a file that the processes of a run share.
func mapCounter(fd int) (count *atomic.Uint64, mem []byte, err error) {
	mem, err = unix.Mmap(fd, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, os.NewSyscallError("mmap", err)
	}
	return (*atomic.Uint64)(unsafe.Pointer(&mem[0])), mem, nil
}

func play(role string) error {
	var e entry
	var serves bool
	if _, err := fmt.Sscanf(role, roleFormat, &e.program, &serves, &e.kind); err != nil {
		return fmt.Errorf("%s is %q: %w", roleVar, role, err)
	}
	count, _, err := mapCounter(counterFD)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error ends the input too
		cancel()
	}()

	p := programs[e.program]
	work := func() error { return p.load(ctx, count) }
	if serves {
		if work, err = p.listen(e.kind, count); err != nil {
			return err
		}
	}
	fmt.Println("ready")
	if p.checks && !serves {
		return work()
	}
	ended := make(chan error, 1)
	go func() { ended <- work() }()
	select {
	case err := <-ended:
		return fmt.Errorf("%s has ended early: %w", p.title, err)
	case <-ctx.Done():
		return nil
	}
}
