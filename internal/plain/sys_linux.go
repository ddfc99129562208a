package plain

import (
	"cmp"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

func (s *socket) configureSystem(fd handle) error {
	if s.opts.Mark != 0 {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(s.opts.Mark)); err != nil {
			return fmt.Errorf("%w: Config.Mark needs CAP_NET_ADMIN", os.NewSyscallError("setsockopt", err))
		}
	}
	var err4, err6 error
	if s.opts.DontFragment && s.v4 {
		err4 = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
	}
	if s.opts.DontFragment && s.v6 {
		err6 = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO)
	}
	return cmp.Or(os.NewSyscallError("setsockopt", cmp.Or(err4, err6)), s.askForTimes(fd))
}

// pathMTU is 0 for a socket that is not connected.
func pathMTU(fd handle, v6 bool) int {
	level, name := unix.SOL_IP, unix.IP_MTU
	if v6 {
		level, name = unix.SOL_IPV6, unix.IPV6_MTU
	}
	if _, err := unix.Getpeername(fd); err != nil {
		return 0
	}
	mtu, _ := unix.GetsockoptInt(fd, level, name)
	return mtu
}

// interfaceByName does without netlink, which net.InterfaceByName needs.
func (s *socket) interfaceByName(name string) (*net.Interface, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	link := &net.Interface{Name: name}
	ask := func(fd handle) error {
		if err := unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request); err != nil {
			return err
		}
		link.Index = int(request.Uint32())
		err := unix.IoctlIfreq(fd, unix.SIOCGIFMTU, request)
		link.MTU = int(request.Uint32())
		return err
	}
	if s.raw != nil { // which is in the endpoint's namespace, whatever thread asks
		return link, control(s.raw, ask)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return link, ask(fd)
}
