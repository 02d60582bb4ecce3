# The sources from which the tests compile legacy locales. None is added to the system's own.
if [[ ! -e /usr/share/i18n/charmaps/GBK.gz ]]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends locales
fi
