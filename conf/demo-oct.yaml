# distlesion demo oct
# The oct recipe with a small U-Net, sized for synthetic phantoms on two cores.
method: oct
split: {validation: 0.15, test: 0.25}
oct:
  normal: normal
  structures:
    nuclei: cells
    air: layer
    stratum_corneum: layer
    living_epidermis: layer
    epidermis: layer
    dermis: layer
    melanin: region
  unions: {epidermis: [stratum_corneum, living_epidermis]}
  features:
    nucleus_area: nuclei.mean_area
    nucleus_area_sd: nuclei.area_sd
    nucleus_aspect: nuclei.aspect
    melanin_area: melanin.area
    sc_thickness: stratum_corneum.thickness
    sc_undulation: stratum_corneum.top_undulation
    epidermis_thickness: living_epidermis.thickness
    epidermis_undulation: living_epidermis.bottom_undulation
  unet: {width: 8, depth: 4, crop_height: 128, crop_width: 32, half_size: [nuclei]}
train: {epochs: 4, epoch_size: 2000, batch_size: 8, lr: 0.015}
