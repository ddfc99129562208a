package nic

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// value is struct ethtool_value.
type value struct{ command, data uint32 }

// WithGRO runs fn while GRO is on for an interface of the calling thread's namespace, and
// then leaves that setting as it was. Where GRO cannot be turned on, fn runs all the same.
func WithGRO(name string, fn func()) {
	e, err := openEthtool(name)
	if err == nil {
		defer e.close()
		was := value{command: unix.ETHTOOL_GGRO}
		if e.ioctl(unsafe.Pointer(&was)) == nil && was.data == 0 && e.setGRO(1) == nil {
			defer func() { _ = e.setGRO(0) }() // which fails only if the interface is gone
		}
	}
	fn()
}

func (e ethtool) setGRO(on uint32) error {
	return e.ioctl(unsafe.Pointer(&value{unix.ETHTOOL_SGRO, on}))
}
