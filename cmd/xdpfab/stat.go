package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/internal/tool/stat"
)

const minStatInterval = 10 * time.Millisecond

func newStatCommand() *cobra.Command {
	var (
		interval = time.Second
		count    uint
		asJSON   bool
	)
	cmd := &cobra.Command{
		Use:   "stat IFACE",
		Short: "Show the steered ports of an interface, with live packet rates",
		Long: `Show which ports another process steers to AF_XDP on an interface, how many
arriving packets go to each endpoint, and how many are passed to the kernel.
It needs CAP_SYS_ADMIN.`,
		Example: `  sudo xdpfab stat eth0
  sudo xdpfab stat eth0 --count 1 --json`,
		Args:              oneArg("an interface such as eth0"),
		ValidArgsFunction: interfaceNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if interval < minStatInterval {
				return exit.Usagef("--interval is %v: use %v or more", interval, minStatInterval)
			}
			var printed uint
			for s, err := range stat.Watch(cmd.Context(), args[0], interval) {
				switch {
				case err != nil:
				case asJSON:
					err = json.NewEncoder(cmd.OutOrStdout()).Encode(s)
				default:
					err = printSample(cmd.OutOrStdout(), s)
				}
				if printed++; err != nil || printed == count {
					return err
				}
			}
			return nil
		},
	}
	durationFlag(cmd, &interval, "interval", "", "time between samples")
	cmd.Flags().UintVarP(&count, "count", "c", 0, "stop after this many samples (default: at Ctrl-C)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each sample as a line of JSON")
	return cmd
}

func printSample(out io.Writer, s stat.Sample) error {
	title := s.Time.Format(time.TimeOnly) + " " + s.Interface
	if !s.Attached {
		_, err := fmt.Fprintf(out, "%s  no xdpfab program is attached\n\n", title)
		return err
	}
	rows := [][]string{{title, "PEER", "VLAN", "QUEUES", "PACKETS/S", "PACKETS"}}
	for _, e := range s.Endpoints {
		peer, vlan := "any", ""
		if e.Peer.IsValid() {
			peer = e.Peer.String()
		}
		if e.VLAN != 0 {
			vlan = fmt.Sprint(e.VLAN)
		}
		rows = append(rows, []string{
			list(e.Local), peer, vlan, strconv.Itoa(e.Queues), fmt.Sprintf("%.0f", e.RedirectedPPS), fmt.Sprint(e.Redirected),
		})
	}
	rows = append(rows, []string{"passed to the kernel", "", "", "", fmt.Sprintf("%.0f", s.PassedPPS), fmt.Sprint(s.Passed)}, nil)
	return printTable(out, rows)
}
