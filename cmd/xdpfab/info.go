package main

import (
	"io"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

func newInfoCommand() *cobra.Command {
	var (
		filter dgram.Filter
		fabric string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "info [IFACE]",
		Short: "List the interfaces, with each path that they offer",
		Long: `List the interfaces, with each path that they offer. LOOPBACK says whether a
path reaches this host's own addresses. It needs no privileges; 'xdpfab doctor'
says which path a process would get.`,
		Example: `  xdpfab info
  xdpfab info --loopback none --json
  xdpfab info --fabric 198.18.0.2`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: interfaceNames,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			filter.Interface = strings.Join(args, "")
			if filter.Fabric, err = parseFabric(fabric); err != nil {
				return exit.Usagef("--fabric is %q: use a subnet or an address, such as 198.18.0.0/24", fabric)
			}
			domains, err := dgram.Discover(filter)
			if err != nil {
				return err
			}
			show := printDomains
			if asJSON {
				show = printDomainsJSON
			}
			if err = show(cmd.OutOrStdout(), domains); err == nil && len(domains) == 0 {
				return exit.Shortfallf("no interface matches")
			}
			return err
		},
	}
	choiceFlag(cmd, &filter.Path, "path", "list only this path; auto lists both", dgram.PathAuto, dgram.PathXDP, dgram.PathKernel)
	choiceFlag(cmd, &filter.Loopback, "loopback", "list only this loopback level",
		dgram.LoopbackAny, dgram.LoopbackNone, dgram.LoopbackSupported, dgram.LoopbackOnly)
	cmd.Flags().StringVar(&fabric, "fabric", "", "list only what is on this `subnet`, or on that of this address")
	cmd.Flags().BoolVarP(&asJSON, "json", "J", false, "print JSON")
	return cmd
}

func parseFabric(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil || s == "" {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	return netip.ParsePrefix(s)
}

func printDomains(out io.Writer, domains []dgram.Domain) error {
	rows := [][]string{{"INTERFACE", "PATH", "LOOPBACK", "STATE", "DRIVER", "QUEUES", "MTU", "FABRICS", "XDP FEATURES"}}
	for _, d := range domains {
		state, features := "down", strings.Join(d.XDPFeatures, ",")
		if d.Up {
			state = "up"
		}
		if d.Path == dgram.PathXDP && d.XDPFeatures == nil {
			features = "unknown"
		}
		rows = append(rows, []string{
			strings.Join(append([]string{d.Interface}, d.AltNames...), ","), d.Path.String(), d.Loopback.String(), state,
			d.Driver, strconv.Itoa(d.Queues), strconv.Itoa(d.MTU), list(d.Fabrics), features,
		})
	}
	return printTable(out, rows)
}

func printDomainsJSON(out io.Writer, domains []dgram.Domain) error {
	type entry struct {
		Interface   string         `json:"interface"`
		AltNames    []string       `json:"altnames"`
		Path        string         `json:"path"`
		Loopback    string         `json:"loopback"`
		Up          bool           `json:"up"`
		Driver      string         `json:"driver"`
		Queues      int            `json:"queues"`
		MTU         int            `json:"mtu"`
		Fabrics     []netip.Prefix `json:"fabrics"`
		XDPFeatures []string       `json:"xdp_features"`
	}
	entries := []entry{}
	for _, d := range domains {
		entries = append(entries, entry{
			d.Interface, append([]string{}, d.AltNames...), d.Path.String(), d.Loopback.String(), d.Up,
			d.Driver, d.Queues, d.MTU, append([]netip.Prefix{}, d.Fabrics...), d.XDPFeatures,
		})
	}
	return printJSON(out, entries)
}
