data: {size: 160}
grid:
  backbones: [regnety_002]
  share_trunk: true
  head_width: 32
  shortcut: true
