package testenv

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/safchain/ethtool"
)

// Feature reports whether an offload is on. It goes by the kernel's name, such
// as "tx-checksum-ip-generic", "tx-udp-segmentation" or "rx-gro".
func (l *Link) Feature(name string) (on bool, err error) {
	err = l.withEthtool(func(e *ethtool.Ethtool) (err error) {
		on, err = l.feature(e, name)
		return err
	})
	return on, l.fail("read "+name+" of", err)
}

// SetFeature turns an offload on or off, as ethtool -K does. Names are as for
// [Link.Feature].
func (l *Link) SetFeature(name string, on bool) error {
	return l.fail("set "+name+" of", l.withEthtool(func(e *ethtool.Ethtool) error {
		if _, err := l.feature(e, name); err != nil {
			return err
		}
		if err := e.Change(l.Name, map[string]bool{name: on}); err != nil {
			return err
		}
		// The kernel accepts a request for a fixed feature, and ignores it.
		got, err := l.feature(e, name)
		if err == nil && got != on {
			return errors.New("the device keeps it as it is")
		}
		return err
	}))
}

func (l *Link) withEthtool(fn func(*ethtool.Ethtool) error) error {
	return l.Host.Do(func() error {
		e, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer e.Close()
		growStack()
		return fn(e)
	})
}

// growStack works around ethtool v0.7.0, which passes the addresses of stack
// variables to its ioctl helper as integers. If the stack grew during that call,
// the kernel would read and write the old stack.
//
//go:noinline
func growStack() {
	var room [64 << 10]byte
	runtime.KeepAlive(&room)
}

func (l *Link) feature(e *ethtool.Ethtool, name string) (bool, error) {
	features, err := e.Features(l.Name)
	if err != nil {
		return false, err
	}
	on, known := features[name]
	if !known {
		return false, fmt.Errorf("no such feature: use the kernel's name, such as %q", "rx-gro")
	}
	return on, nil
}
