package conformance

import (
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// call is a call in progress on another goroutine.
type call struct {
	t    *testing.T
	name string
	done chan error
}

func (f *fixture) start(name string, fn func() error) call {
	c := call{t: f.t, name: name, done: make(chan error, 1)}
	go func() { c.done <- fn() }()
	return c
}

// blocked is start for a call that must wait.
func (f *fixture) blocked(name string, fn func() error) call {
	f.t.Helper()
	c := f.start(name, fn)
	select {
	case err := <-c.done:
		f.t.Fatalf("%s should wait, and returned %v", name, err)
	case <-time.After(quiet):
	}
	return c
}

func (c call) result() error {
	c.t.Helper()
	select {
	case err := <-c.done:
		return err
	case <-time.After(nettest.Patience):
		c.t.Fatalf("%s hangs", c.name)
		return nil
	}
}

// ends requires that c returns with want.
func (f *fixture) ends(c call, want error) {
	f.t.Helper()
	f.refused(c.name, c.result(), want)
}
