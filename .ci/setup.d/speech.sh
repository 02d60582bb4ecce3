# A voice, and the encoder and checker for voice messages.
if ! hash espeak-ng opusenc opusinfo 2>/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends espeak-ng opus-tools >/dev/null
fi
