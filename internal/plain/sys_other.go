//go:build !linux

package plain

import (
	"errors"
	"net"

	"github.com/xdpfab/xdpfab/internal/advice"
)

func errUnsupported(field string) error {
	return advice.Add(errors.ErrUnsupported, "this system has no Config."+field+": leave it zero")
}

func (s *socket) configureSystem(fd handle) error {
	if s.opts.Mark != 0 {
		return errUnsupported("Mark")
	}
	return s.askForTimes(fd)
}

func pathMTU(handle, bool) int { return 0 }

func (s *socket) interfaceByName(name string) (*net.Interface, error) {
	return net.InterfaceByName(name)
}
