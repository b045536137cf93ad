package app

import (
	"bufio"
	"context"
	"os"
	"strings"

	"github.com/assay/assay/internal/sys/charset"
)

func ReadLine() string {
	line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // at the end of the input, the line is what came before
	return line
}

// AwaitLine returns the line that read gets from the user, unless the user interrupts the program first.
func AwaitLine(ctx context.Context, read func() string) (string, error) {
	typed := make(chan string, 1)
	// The goroutine may stay blocked after an interrupt, but the program then ends soon.
	go func() { typed <- strings.TrimSpace(charset.Text([]byte(read()))) }()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case line := <-typed:
		return line, nil
	}
}
