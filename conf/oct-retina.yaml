# distlesion train oct-retina --data retinal_oct --out RUN
# The OCT method on other tissue: retinal B-scans with indexed masks of lesions, measured in pixels.
method: oct
# Four U-Nets, so that the classifier learns from scans that their U-Net has not seen.
split: {protocol: kfold, folds: 4, test: 0.33}
oct:
  unit: pixel
  structures: {cyst: region, detachment: region, drusen: region, subretinal: region}
  legend: {1: cyst, 2: cyst, 3: detachment, 4: drusen, 5: subretinal, 6: background, 7: background}
  features:
    cyst_area: cyst.area
    cyst_count: cyst.count
    detachment_area: detachment.area
    drusen_area: drusen.area
    drusen_count: drusen.count
    drusen_largest: drusen.largest_area
    drusen_height: drusen.height
    subretinal_area: subretinal.area
    subretinal_height: subretinal.height
  unet: {width: 8, depth: 4, crop_height: 96, crop_width: 128, shrink: 2.5}
augment: {zoom: 0.25, shear: 12, brightness: 0.2, contrast: 0.3}
train: {epochs: 10, epoch_size: 1200, batch_size: 8, lr: 0.004, weight_decay: 0.05}
