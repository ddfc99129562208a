package sources

import (
	"errors"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// divertsLocal reports whether the routing rules may keep a datagram for one of the
// host's addresses from the table "local", and so from its socket.
func divertsLocal(family int) (bool, error) {
	req := nl.NewNetlinkRequest(unix.RTM_GETRULE, unix.NLM_F_DUMP)
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(family)}})
	msgs, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWRULE)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) { // built without policy routing
		return false, nil
	}
	for _, m := range msgs {
		rule := nl.DeserializeRtMsg(m)
		attrs, err := nl.ParseRouteAttrAsMap(m[rule.Len():])
		if err != nil {
			return false, err
		}
		_, vrf := attrs[unix.FRA_L3MDEV]
		mark, marked := attrs[unix.FRA_FWMARK]
		marked = marked && nl.NativeEndian().Uint32(mark.Value) != 0
		switch {
		case rule.Type == unix.FR_ACT_TO_TBL && rule.Table == unix.RT_TABLE_LOCAL:
			if takesAll(rule, attrs) {
				return false, nil
			}
		case rule.Flags&unix.FIB_RULE_INVERT == 0 && (vrf || marked || unix.ByteSliceToString(attrs[unix.FRA_IIFNAME].Value) == "lo"):
			// It is for a VRF's ports, for what a ruleset has marked, or for what the host sends.
		default:
			return true, nil
		}
	}
	return true, err
}

// takesAll reports whether a rule has no selector.
func takesAll(rule *nl.RtMsg, attrs map[uint16]syscall.NetlinkRouteAttr) bool {
	for kind, a := range attrs {
		switch kind {
		case unix.FRA_TABLE, unix.FRA_PRIORITY, unix.FRA_PROTOCOL:
		case unix.FRA_SUPPRESS_PREFIXLEN:
			if int32(nl.NativeEndian().Uint32(a.Value)) != -1 {
				return false
			}
		default:
			return false
		}
	}
	return rule.Tos == 0 && rule.Flags == 0
}
