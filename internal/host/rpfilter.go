package host

import "golang.org/x/sys/unix"

// RPFilter is a value of the sysctl rp_filter, which only IPv4 has.
type RPFilter uint32

// The kernel takes every other value for loose filtering.
const (
	RPFilterOff    RPFilter = 0
	RPFilterStrict RPFilter = 1
)

// From linux/netconf.h.
const (
	netconfIndex    = 1
	netconfRPFilter = 3
	netconfAll      = -1 // the index of conf/all
)

// rpFilters has the setting of each interface, by index.
type rpFilters map[int]RPFilter

// of takes an interface that was not listed for strict.
func (f rpFilters) of(link int) RPFilter {
	own, listed := f[link]
	if !listed {
		return RPFilterStrict
	}
	return max(own, f[netconfAll])
}

func (h *Host) readRPFilters() (rpFilters, error) {
	header := []byte{unix.AF_INET, 0, 0, 0} // struct netconfmsg, padded
	messages, err := h.dump(unix.RTM_GETNETCONF, header)
	filters := rpFilters{}
	for _, m := range messages {
		index := attribute(m[len(header):], netconfIndex)
		mode := attribute(m[len(header):], netconfRPFilter)
		if len(index) == 4 && len(mode) == 4 {
			filters[int(int32(native.Uint32(index)))] = RPFilter(native.Uint32(mode))
		}
	}
	return filters, err
}
