package xmr

import (
	"strings"
	"testing"
)

// These addresses were made by monero-wallet-rpc.
const (
	standardAddress = "48mw3LRNgzdhk8Tr5fVSFZYbbqHq5GRsw8g2RRi1enriTLsZaMx2nyD" +
		"gL9MgSE9a1YFF3vum57V2CUcSTuttzTsc8B58vga"
	subaddress = "8AezDUDcU1BNF3P1LND4PdbXkXBjZnuhVSqSHD52EWMkSxRzGXTGATV" +
		"WJ6EynUnoAEAwein1N6WXR3zde5mHiHYP8BCS1oP"
	integratedAddress = "4JUc49EsJG9hk8Tr5fVSFZYbbqHq5GRsw8g2RRi1enriTLsZaMx2nyD" +
		"gL9MgSE9a1YFF3vum57V2CUcSTuttzTscBe16E5ChQYiBHHZDYc"
)

func TestAddresses(t *testing.T) {
	for _, address := range []string{standardAddress, subaddress} {
		if network, err := CheckAddress(address); network != Mainnet || err != nil {
			t.Errorf("%s: %s, %v", address, network, err)
		}
		for i := range address {
			for _, typo := range []string{"1", "z"} {
				if typed := address[:i] + typo + address[i+1:]; typed != address {
					if _, err := CheckAddress(typed); err == nil {
						t.Errorf("%s passes", typed)
					}
				}
			}
		}
	}
	for address, want := range map[string]string{
		integratedAddress:         "integrated",
		standardAddress[1:]:       "this has 94",
		"0" + standardAddress[1:]: "characters that no",
	} {
		if _, err := CheckAddress(address); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", address, err)
		}
	}
}
