// This file is a libnvidia-ml.so.1 for tests. It implements no call that changes a card's settings, so making such a
// call ends the process.

#include <cstring>

#include "settings.h"

namespace {

constexpr int success = 0, notSupported = 3, driverNotLoaded = 9;
char cards[16];

// read stores a card's setting, times unit, in *to. A negative setting simulates a sensor that the card does not
// have.
template <typename T> int read(const std::string &name, const char *card, long otherwise, long unit, T *to) {
  long value = setting(name + "-" + std::to_string(card - cards), otherwise);
  *to = value * unit;
  return value < 0 ? notSupported : success;
}

}  // namespace

extern "C" {

int nvmlInit() { return setting("nvml", 1) ? success : driverNotLoaded; }
int nvmlInit_v2() { return nvmlInit(); }
int nvmlDeviceGetHandleByUUID(const char *uuid, char **card) {
  *card = cards + strtol(uuid + strlen(uuid) - 2, nullptr, 16);
  return success;
}
int nvmlDeviceGetTemperature(char *card, int, unsigned *celsius) { return read("celsius", card, 40, 1, celsius); }
int nvmlDeviceGetPowerUsage(char *card, unsigned *milliwatts) { return read("watts", card, 70, 1000, milliwatts); }
int nvmlDeviceGetUtilizationRates(char *card, unsigned *percent) { return read("load", card, 25, 1, percent); }

int nvmlDeviceGetTemperatureThreshold(char *card, int, unsigned *celsius) {
  return read("slowdown_celsius", card, 95, 1, celsius);
}

int nvmlDeviceGetMemoryInfo_v2(char *card, unsigned long long *versionTotalReservedFreeUsed) {
  return read("used_mib", card, 100, 1 << 20, versionTotalReservedFreeUsed + 4);
}
}
