package fastpath

import (
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/internal/napi"
	"github.com/xdpfab/xdpfab/xdp"
)

// driver has the calls that end in a NIC's driver, so that tests can simulate NICs
// that no emulator has.
type driver interface {
	Inspect(name string) nic.Driver
	Describe(name string, index int) nic.Traits
	// Lower names the interface that the driver has put below one of its own, or is "".
	Lower(h *host.Host, index int) string
	Deferred(name string, mac [6]byte) bool
	// Attach runs a request for native mode.
	Attach(request func() error) error
	Bind(u *xdp.UMEM, index, queue int, m xdp.Mode) error
	OpenRX(u *xdp.UMEM, size int) (*xdp.Socket, error)
	OpenTX(u *xdp.UMEM, size int) (*xdp.Socket, error)
	Kick(s *xdp.Socket) error
}

var drivers driver = linux{}

// linux is the real drivers.
type linux struct{}

func (linux) Inspect(name string) nic.Driver             { return nic.Inspect(name) }
func (linux) Describe(name string, index int) nic.Traits { return nic.Describe(name, index) }
func (linux) Lower(h *host.Host, index int) string       { return h.Lower(index) }
func (linux) Deferred(name string, mac [6]byte) bool     { return napi.Deferred(name, mac) }
func (linux) Attach(request func() error) error          { return request() }

func (linux) Bind(u *xdp.UMEM, index, queue int, m xdp.Mode) error { return u.Bind(index, queue, m) }
func (linux) OpenRX(u *xdp.UMEM, size int) (*xdp.Socket, error)    { return u.OpenRX(size) }
func (linux) OpenTX(u *xdp.UMEM, size int) (*xdp.Socket, error)    { return u.OpenTX(size) }
func (linux) Kick(s *xdp.Socket) error                             { return s.Kick() }

// queueMemory is a UMEM whose calls go through a driver.
type queueMemory struct {
	*xdp.UMEM
	driver driver
}

func (m queueMemory) Bind(index, queue int, mode xdp.Mode) error {
	return m.driver.Bind(m.UMEM, index, queue, mode)
}

func (m queueMemory) OpenRX(size int) (*xdp.Socket, error) { return m.driver.OpenRX(m.UMEM, size) }
func (m queueMemory) OpenTX(size int) (*xdp.Socket, error) { return m.driver.OpenTX(m.UMEM, size) }
