//go:build linux

package netfilter

import (
	"encoding/binary"
	"errors"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_hook.h.
const (
	hookNumber, hookChainInfo = 1, 6
	hookInfoType, hookTypeBPF = 2, 2
)

// hookList finds the BPF programs on a namespace's hooks for a process that may not use
// hookLinks. It takes CAP_NET_ADMIN, and a kernel that has nfnetlink_hook.
type hookList struct {
	socket  *nl.NetlinkSocket // nil unless it is in use
	missing bool              // the kernel lacks it, and each try would look for the module
}

// open runs in the namespace.
func (h *hookList) open() (err error) {
	if h.socket != nil || h.missing {
		return nil
	}
	if _, err := ebpf.ProgramGetNextID(0); !errors.Is(err, unix.EPERM) {
		return nil
	}
	h.socket, err = nl.Subscribe(unix.NETLINK_NETFILTER)
	return err
}

func (h *hookList) close() {
	if h.socket != nil {
		h.socket.Close()
		h.socket = nil
	}
}

// hasProgram looks at the hooks that a local datagram passes.
func (h *hookList) hasProgram() (bool, error) {
	if h.socket == nil {
		return false, nil
	}
	for _, family := range []uint8{unix.NFPROTO_IPV4, unix.NFPROTO_IPV6} {
		for _, hook := range []uint32{unix.NF_INET_PRE_ROUTING, unix.NF_INET_LOCAL_IN, unix.NF_INET_LOCAL_OUT, unix.NF_INET_POST_ROUTING} {
			found, err := h.onHook(family, hook)
			if errors.Is(err, unix.EINVAL) {
				h.close()
				h.missing = true
				return false, nil
			}
			if found || err != nil {
				return found, err
			}
		}
	}
	return false, nil
}

// onHook reads the dump itself, as package nl drops these answers for their lack of a port.
func (h *hookList) onHook(family uint8, hook uint32) (found bool, err error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_HOOK<<8, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: family})
	request.AddData(nl.NewRtAttr(hookNumber, nl.BEUint32Attr(hook)))
	for err = h.socket.Send(request); err == nil; {
		var messages []syscall.NetlinkMessage
		messages, _, err = h.socket.Receive()
		for _, m := range messages {
			switch m.Header.Type {
			case unix.NLMSG_DONE:
				return found, nil
			case unix.NLMSG_ERROR:
				return false, unix.Errno(-int32(binary.NativeEndian.Uint32(m.Data)))
			}
			found = found || bigEndian(attribute(m.Data[nl.SizeofNfgenmsg:], hookChainInfo, hookInfoType)) == hookTypeBPF
		}
	}
	return false, err
}
