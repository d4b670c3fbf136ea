# distlesion demo
# Two small RegNets with the four heads, from random weights, sized for synthetic pictures.
data: {size: 64}
grid:
  backbones: [regnetx_002, regnety_002]
  heads: [plain, channel, se, soft]
  share_trunk: true
  head_width: 16
  shortcut: true
  pretrained: false
train: {epochs: 8, lr: 0.002}
tune:
  trials: 8
  space: {train.lr: 0.0003 to 0.02 log, train.balance: 0 to 1}
